"""How much faster a sweep runs on two cores than on one."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

OPTIONS = "-e mlp -e linear -e sequence --snr-db 4:16:2 --target-errors 1000 --max-symbols 50000000"
SWEEP = [str(Path(sys.executable).with_name("unsmear")), "sweep", *OPTIONS.split()]


def sweep_seconds(cores: set[int]) -> float:
    """The whole command, start-up included. It starts a worker for each core that it may use."""
    start = time.perf_counter()
    subprocess.run(SWEEP, preexec_fn=lambda: os.sched_setaffinity(0, cores), stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    first, second, *_ = sorted(os.sched_getaffinity(0))
    sweep_seconds({first, second})  # compiles
    rounds = [(sweep_seconds({first}), sweep_seconds({first, second})) for _ in range(3)]
    one, two = map(median, zip(*rounds, strict=True))
    print(f"sweep {one:.2f} s on one core, {two:.2f} s on two: {one / two:.2f} times")


if __name__ == "__main__":
    main()
