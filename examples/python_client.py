"""Stream a simulated signal through the service with the Python client."""

import os

from unsmear import Link
from unsmear_client import Client

link = Link(channel="paper", snr_db=16)
chunks = (link.generate(10_000) for _ in range(20))  # each is (samples, labels)

with Client(os.environ.get("UNSMEAR_URL", "http://127.0.0.1:8000"), token=os.environ.get("UNSMEAR_TOKEN")) as client:
    session = client.create(equalizer={"training_symbols": 2000})
    for block in session.stream(chunks):
        for event in block.events:
            print(f"symbol {event.symbol}: {event.mode}, {'locked' if event.locked else 'not locked'}")
    print(f"{block.metrics.bit_errors} errors in {block.metrics.bits} bits")
    session.delete()
