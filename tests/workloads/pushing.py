"""Spins under Pyroscope's SDK. Its arguments are a collector's URL and a token."""

import sys

import pyroscope


def burn():
    total = 0
    for number in range(1_000_000):
        total += number * number
    return total


pyroscope.configure(
    application_name="shop.python",
    server_address=sys.argv[1],
    basic_auth_username="anyone",
    basic_auth_password=sys.argv[2],
    tags={"region": "eu"},
    upload_interval=1,
)
while True:
    burn()
