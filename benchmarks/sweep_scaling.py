"""How much faster a sweep runs on two cores than on one, and how fast the link that feeds it is."""

import os
import time
from statistics import median

from unsmear import Equalizer, Link, sweep

EQUALIZERS = {"mlp": {}, "dfe": {"structure": "linear", "feedback_taps": 5}}
BLOCK, BLOCKS = 65_536, 200


def sweep_seconds(cores: set[int]) -> float:
    os.sched_setaffinity(0, cores)  # the sweep starts a thread for each core that it may use
    start = time.perf_counter()
    sweep(EQUALIZERS, range(4, 17, 2))
    return time.perf_counter() - start


def link_and_equalizer_rates() -> tuple[float, float]:
    """Millions of symbols a second."""
    link, equalizer = Link(), Equalizer()
    equalizer.process(*link.generate(BLOCK))
    generating = equalizing = 0.0
    for _ in range(BLOCKS):
        start = time.process_time()
        samples, labels = link.generate(BLOCK)
        generated = time.process_time()
        equalizer.process(samples, labels)
        generating, equalizing = generating + generated - start, equalizing + time.process_time() - generated
    return BLOCK * BLOCKS / generating / 1e6, BLOCK * BLOCKS / equalizing / 1e6


def main() -> None:
    link, equalizer = link_and_equalizer_rates()
    print(f"link {link:.0f} M symbols/s, default equalizer {equalizer:.0f} M: {link / equalizer:.1f} times")
    first, second, *_ = sorted(os.sched_getaffinity(0))
    sweep_seconds({first, second})  # compiles
    rounds = [(sweep_seconds({first}), sweep_seconds({first, second})) for _ in range(3)]
    one, two = map(median, zip(*rounds, strict=True))
    print(f"sweep {one:.2f} s on one core, {two:.2f} s on two: {one / two:.2f} times")


if __name__ == "__main__":
    main()
