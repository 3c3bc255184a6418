"""See hold.c."""

import itertools
import sys
import time

kept: list[bytes] = []


def churn() -> None:
    for byte in range(200):
        bytes([byte]) * 4096


def remember() -> None:
    kept.append(b"x" * (len(sys.argv) << 19))


for turn in itertools.count(-100):
    churn()
    if 0 <= turn < int(sys.argv[1]):
        remember()
    time.sleep(0.02)
