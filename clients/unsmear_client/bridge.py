"""ZeroMQ in and out, so that a GNU Radio flowgraph uses a session through its stock PUSH Sink and PULL Source."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import zmq
from numpy.typing import DTypeLike, NDArray

from unsmear.constellation import Labels
from unsmear.errors import UnsmearError
from unsmear.results import Metrics
from unsmear_client import Session
from unsmear_client.protocol.chunks import pieces

Output = Literal["decisions", "soft", "llrs"]

Reference = Callable[[int, int], Labels]
"""The labels of the symbols from one index up to another, or as many of them as are known."""

_POLL_MS = 100
_LINGER_MS = 1000
_BLOCK_BYTES = 2**19
_QUEUED_MESSAGES = 100  # each way; with these waiting, the flowgraph is held back and nothing is dropped


@dataclass
class Bridge:
    """Pulls samples from `source`, and pushes what a session makes of them to whoever connects to `sink`."""

    source: str
    sink: str
    sample_type: DTypeLike
    output: Output = "decisions"
    reference: Reference | None = None

    def run(self, session: Session, stop: threading.Event, on_ready: Callable[[], object] = lambda: None) -> Metrics:
        """Carry samples until `stop` is set, then flush. Where the messages end has no effect on the result."""
        if self.output == "llrs" and not session.info.equalizer.llrs:
            raise UnsmearError("this session gives no LLRs: it needs the setting llrs")
        with zmq.Context() as context, self._sockets(context) as (pull, push), session.connect() as stream:
            samples_per_symbol = session.info.equalizer.samples_per_symbol
            taken = -(-session.info.samples % samples_per_symbol)  # symbol 0 is the next to start
            on_ready()
            while not stop.is_set():
                if not pull.poll(_POLL_MS):
                    continue
                samples = self._waiting_samples(pull)
                first, last = (-(-edge // samples_per_symbol) for edge in (taken, taken + len(samples)))
                taken += len(samples)
                labels = self.reference(first, last) if self.reference else None
                for piece in pieces((samples, labels), samples_per_symbol):
                    _deliver(push, getattr(stream.process(*piece), self.output), stop)
            tail = stream.flush()
            _deliver(push, getattr(tail, self.output), stop)
            return tail.metrics

    @contextmanager
    def _sockets(
        self, context: zmq.Context[zmq.Socket[bytes]]
    ) -> Iterator[tuple[zmq.Socket[bytes], zmq.Socket[bytes]]]:
        context.linger = _LINGER_MS
        with context.socket(zmq.PULL) as pull, context.socket(zmq.PUSH) as push:
            pull.hwm = push.hwm = _QUEUED_MESSAGES
            try:
                pull.connect(self.source)
                push.bind(self.sink)
            except zmq.ZMQError as error:
                raise UnsmearError(f"ZeroMQ: {error}") from None
            yield pull, push

    def _waiting_samples(self, pull: zmq.Socket[bytes]) -> NDArray[Any]:
        """The messages that have come, as one block: a flowgraph's may be of only a few samples each."""
        dtype, data = np.dtype(self.sample_type), bytearray()
        while len(data) < _BLOCK_BYTES and pull.poll(0):
            message = pull.recv()
            if len(message) % dtype.itemsize:
                raise UnsmearError(
                    f"a message of {len(message)} bytes is no whole number of {dtype} samples: "
                    "check the ZMQ PUSH Sink's type, and that its Pass Tags is No"
                )
            data += message
        return np.frombuffer(data, dtype)


def _deliver(push: zmq.Socket[bytes], values: NDArray[Any], stop: threading.Event) -> None:
    """Wait for the flowgraph to take the values, unless the bridge is stopping."""
    while values.size:
        if push.poll(_POLL_MS, zmq.POLLOUT):
            push.send(values.tobytes())
            return
        if stop.is_set():
            return
