# Most of `price` is on the line that is marked. It runs for as many seconds as its argument says.
import sys
import time


def round_up(n):
    for i in range(n): n = (n * 7 + i) % 999


def price(n, total=0):
    for i in range(n): total = (total * 3 + i) % 999
    for i in range(8 * n): total = (total * 5 + i) % 999  # HOT <b>
    round_up(n)


def main():
    end = time.time() + float(sys.argv[1])
    while time.time() < end:
        price(2000)


main()
