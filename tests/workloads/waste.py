"""Wastes CPU time in the way that its argument names. With "none", it does the same things well."""
import gc
import itertools
import logging
import os
import re
import ssl
import sys
import traceback

fault = sys.argv[1]
logging.basicConfig(filename=os.devnull, level=logging.INFO)
ROUTE = re.compile(r"^/items/(\d+)/(reviews|prices)$")
kept = [[] for _ in range(50_000)]


def context(protocol):
    made = ssl.SSLContext(protocol)
    made.check_hostname = False
    made.verify_mode = ssl.CERT_NONE
    made.maximum_version = ssl.TLSVersion.TLSv1_2
    made.set_ciphers("aNULL:@SECLEVEL=0")
    return made


CLIENT, SERVER = context(ssl.PROTOCOL_TLS_CLIENT), context(ssl.PROTOCOL_TLS_SERVER)


def connect_faulty():
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = CLIENT.wrap_bio(down, up), SERVER.wrap_bio(up, down, server_side=True)
    for end in ends * 3:
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            pass
    return ends


def faulty(turn):
    if fault == "garbage_collection":
        gc.collect()
    elif fault == "regex_compilation":
        re.match(f"^/items/{turn}/(reviews|prices)$", "/items/7/prices")
    elif fault == "logging":
        logging.info("served request %d", turn)
    elif fault == "exceptions":
        try:
            {}[turn]
        except KeyError:
            traceback.format_exc()
    elif fault == "tls_handshakes":
        connect_faulty()


client, server = connect_faulty()
print("ready", flush=True)
for turn in itertools.count():
    if fault != "none":
        faulty(turn)
        continue
    client.write(b"/items/%d/prices" % turn)
    ROUTE.match(server.read().decode())
    logging.debug("served request %d", turn)
    sum(number * number for number in range(300))
