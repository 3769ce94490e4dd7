"""Equalize over the text protocol, with no part of unsmear: only the standard library and `websockets`."""

import json
import os
import random
from urllib.request import Request, urlopen

from websockets.sync.client import connect

url = os.environ.get("UNSMEAR_URL", "http://127.0.0.1:8000")
headers = {"Authorization": f"Bearer {os.environ.get('UNSMEAR_TOKEN', '')}", "Content-Type": "application/json"}

bits = [random.getrandbits(1) for _ in range(10_000)]
levels = [0, *(2 * bit - 1 for bit in bits)]
samples = [levels[k + 1] + 0.9 * levels[k] + random.gauss(0, 0.2) for k in range(len(bits))]  # an echo, and noise

with urlopen(Request(f"{url}/v1/sessions", b"{}", headers)) as response:
    session = f"{url}/v1/sessions/{json.load(response)['id']}"

messages = [{"samples": samples[:2000], "reference": bits[:2000]}, {"samples": samples[2000:]}, {"type": "flush"}]
decisions = []
with connect(session.replace("http", "ws", 1) + "/stream", additional_headers=headers) as socket:
    for message in messages:
        socket.send(json.dumps(message))
        while (reply := json.loads(socket.recv()))["type"] != "block":
            if reply["type"] == "error":
                raise SystemExit(reply["message"])
        decisions += reply["decisions"]

urlopen(Request(session, headers=headers, method="DELETE")).close()
errors = sum(decided != sent for decided, sent in zip(decisions[2000:], bits[2000:], strict=True))
print(f"{errors} errors in {len(bits) - 2000} bits")
