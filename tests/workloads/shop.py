"""A Flask app that renders a page of a catalogue. Run as a script, it asks for that page for ever."""
import datetime
import decimal
import socket
import sys
import time
import urllib.parse

import flask

app = flask.Flask(__name__)
PAGE = app.jinja_env.from_string("""<table>{% for item in items|sort(attribute="price") %}
<tr><td><a href="{{ url_for('item', number=item.number) }}">{{ item.name|title|truncate(20) }}</a>
<td>{{ item.price }}<td>{{ item.added.strftime("%F") }}<td>{{ item.tags|join(", ") }}{% endfor %}""")


def catalogue(count):
    for number in range(count):
        yield {
            "number": number,
            "name": urllib.parse.unquote(f"caf%C3%A9 table <{number}>"),
            "price": decimal.Decimal(number * 7919 % 10_000) / 100,
            "added": datetime.date(2020, 1, 1) + datetime.timedelta(days=number),
            "tags": [f"tag-{number % divisor}" for divisor in (3, 5, 7)],
        }


@app.get("/items/<int:number>")
def item(number):
    return flask.render_template(PAGE, items=list(catalogue(number)))


if __name__ == "__main__":
    while True:
        with socket.socket(socket.AF_UNIX) as server:
            if server.connect_ex(sys.argv[1]) != 0:
                time.sleep(0.1)
                continue
            server.sendall(b"GET /items/100 HTTP/1.0\r\nHost: shop\r\n\r\n")
            answer = b"".join(iter(lambda: server.recv(1 << 16), b""))
            assert b" 200 " in answer[:20], answer
