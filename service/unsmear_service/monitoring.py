"""Prometheus metrics. None has a label for each session, so their number stays fixed."""

from collections.abc import Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from unsmear.results import Block

SESSIONS = Gauge("unsmear_sessions_in_memory", "Sessions that this node holds.")
STREAMS = Gauge("unsmear_streams", "Open stream sockets.")
VIEWERS = Gauge("unsmear_viewers", "Open watch sockets.")
RESUMES = Counter("unsmear_resumes", "Streams resumed after a break.")
EVENTS = Counter("unsmear_events", "Changes of mode or lock, and bursts and frames found.", ["kind"])
BAD_MESSAGES = Counter("unsmear_bad_messages", "Stream messages answered with an error.")
REFUSALS = Counter("unsmear_refusals", "Requests and sockets refused.", ["status"])
FENCED = Counter("unsmear_fenced", "Sessions given up because another node had taken them.")
FAILURES = Counter("unsmear_failures", "Sessions stopped by an error in their engine.")
STORE_ERRORS = Counter("unsmear_store_errors", "Store operations that failed.")
SAVE_SECONDS = Histogram(
    "unsmear_save_seconds", "Time to make a checkpoint durable.", buckets=(0.001, 0.004, 0.016, 0.064, 0.25, 1, 4)
)


class _Work(Collector):
    """The totals that every block adds to. Only the event loop counts, so they do without a `Counter`'s lock."""

    symbols, seconds = 0, 0.0

    def count(self, block: Block | None, seconds: float) -> None:
        """Count one turn of an engine, and the block that it finished, if any."""
        self.seconds += seconds
        if block is not None:
            self.symbols += block.decisions.size
            for event in block.events:
                EVENTS.labels(event.kind).inc()

    def collect(self) -> Iterator[CounterMetricFamily]:
        yield CounterMetricFamily("unsmear_symbols", "Symbols decided.", self.symbols)
        yield CounterMetricFamily("unsmear_processing_seconds", "Processor time spent on blocks.", self.seconds)


WORK = _Work()
REGISTRY.register(WORK)
