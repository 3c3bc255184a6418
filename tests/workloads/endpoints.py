"""A Flask application whose two endpoints share a handler. It calls itself, and needs no network.

"GET /pay/<int:order>" takes 75% of the time and "GET /cart" 25%. Now and then a request to /pay
has a slow span, and prints its IDs.
"""
import itertools
import os
import threading

from ddtrace import tracer
from flask import Flask

app = Flask(__name__)


def spin(rounds):
    x = 1
    for _ in range(rounds):
        x = (x * 31 + 7) % 1000003


def handler():
    spin(150_000)
    return ""


def slow_query():
    spin(3_000_000)


@app.route("/pay/<int:order>")
def pay(order):
    if order % 100 == 99:
        with tracer.trace("query") as span:
            slow_query()
        root = tracer.current_root_span()
        print(f"slow {span.trace_id:032x} {span.span_id:016x} {root.span_id:016x}", flush=True)
    return handler()


@app.route("/cart")
def cart():
    return handler()


def call():
    client = app.test_client()
    for request in itertools.count():
        # The root span ends when the response is closed.
        client.get("/cart" if request % 4 == 0 else f"/pay/{request}").close()


# As a server's worker does, it serves in a thread of a forked process.
if os.fork() == 0:
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()
else:
    os.wait()
