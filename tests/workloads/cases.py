"""Each way of running Python code, one after another: python3 cases.py [naps | asleep]"""
import asyncio
import os
import sys
import threading
import time

import extension


def spin(seconds=0.25):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(1000):
            pass


def generator():
    yield spin()


async def awaited():
    await asyncio.sleep(0)
    spin()


async def coroutine():
    await awaited()


def in_thread():
    spin()


def in_child():
    spin(0.5)
    time.sleep(0.3)
    os._exit(0)


def résumé():
    名前()


def 名前():
    spin()


def called_back():
    spin()


def in_kernel():
    end = time.monotonic() + 0.25
    while time.monotonic() < end:
        extension.read_zeros()


def deep(depth):
    return deep(depth - 1) if depth else spin()


def replaced(name):
    """New code mostly gets the addresses of the code before it."""
    scope = {"spin": spin}
    exec(f"def {name}(): spin(0.4)", scope)
    scope.pop(name)()


def first():
    replaced("made_first")


def other():
    replaced("made_other")


def waits(count, millis):
    for _ in range(count):
        extension.nap(millis)


def main():
    # Until the profiler has the tables of all that the cases run.
    for _ in range(15):
        extension.read_zeros()
        spin(0.1)
    sum(1 for _ in generator())
    asyncio.run(coroutine())
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    if os.fork() == 0:
        in_child()
    os.wait()
    résumé()
    extension.call_back(called_back)
    in_kernel()
    deep(600)
    first()
    other()
    time.sleep(0.3)


if sys.argv[1:] == ["naps"]:
    waits(10_000, 20)
elif sys.argv[1:] == ["asleep"]:
    waits(1, 600_000)
else:
    main()
