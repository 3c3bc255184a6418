"""As stall.c: `stall.py FAULT SECONDS FILE`."""

import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

CLIENTS = 3
fault, seconds, begin = sys.argv[1:]
ledger = threading.Lock()
sockets: list[socket.socket] = []
waited = [0.0] * CLIENTS


def await_work() -> None:
    try:
        queue.Queue().get(timeout=0.1)
    except queue.Empty:
        pass


def idle() -> None:
    while True:
        await_work()


def take_lock(client: int) -> None:
    with ledger:
        pass


def call_backend(client: int) -> None:
    sockets[client].recv(1)


def save(client: int) -> None:
    os.pwrite(journal, bytes(1 << 24), 0)
    os.fsync(journal)


def crunch(client: int) -> None:
    for _ in range(10_000_000):
        pass


def client(planted: Callable[[int], None], number: int) -> None:
    while time.monotonic() < deadline:
        began = time.monotonic() - time.thread_time()
        planted(number)
        waited[number] += time.monotonic() - time.thread_time() - began
        if planted in (take_lock, save):
            await_work()


def holder() -> None:
    while time.monotonic() < deadline:
        with ledger:
            time.sleep(0.4)
        await_work()


def backend(listener: socket.socket) -> None:
    peers = [listener.accept()[0] for _ in range(CLIENTS)]
    while time.monotonic() < deadline + 1:
        time.sleep(0.01)
        for peer in peers:
            peer.send(b"a")


def start(run: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=run, args=arguments)
    thread.start()
    return thread


journal = os.open("/journal", os.O_WRONLY | os.O_CREAT)
pool = ThreadPoolExecutor(10)
list(pool.map(lambda _: await_work(), range(10)))
# Threads that wake would each have to wait for the GIL of one that is throttled.
for _ in range(0 if fault == "throttled" else 10):
    start(idle)
if fault == "deadlock":
    ledger.acquire()
    start(take_lock, 0)
    start(take_lock, 0)
print("ready", flush=True)
while not os.path.exists(begin):
    await_work()
deadline = time.monotonic() + float(seconds)
if fault == "lock":
    start(holder)
if fault == "network":
    listener = socket.create_server(("127.0.0.1", 7000))
    sockets += [socket.create_connection(("127.0.0.1", 7000), 60) for _ in range(CLIENTS)]
    start(backend, listener)
plans = {"lock": (take_lock, 3), "network": (call_backend, 3), "disk": (save, 1), "throttled": (crunch, 1)}
planted, clients = plans.get(fault, (crunch, 0))
for thread in [start(client, planted, number) for number in range(clients)]:
    thread.join()
print("waited", sum(waited), flush=True)
signal.pause()
