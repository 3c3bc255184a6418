"""See drip.c. The blocks are strings, which are small enough for Python's own allocator."""

import sys
import time

kept: list[str] = []


def churn(number: int) -> None:
    [{"text": str(number + i).rjust(200)} for i in range(20)]


def remember(number: int) -> None:
    kept.append(str(number).rjust(200))


while True:
    for number in range(50):
        churn(number)
        if sys.argv[1] == "1":
            remember(number)
    print(len(kept) * sys.getsizeof(" " * 200), flush=True)
    time.sleep(0.005)
