"""Runs the experiments of both papers: prints their tables and draws their figures."""

import argparse
from pathlib import Path

from experiments import equalization, small_problems, speech


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, default=Path("docs/images"), help="where the figures go")
    parser.add_argument("--speech", type=Path, help=f"the folder of {speech.SPEAKERS_FILE} and {speech.VOWELS_FILE}")
    options = parser.parse_args()
    equalization.run(options.images)
    small_problems.run(options.images)
    speech.run(options.speech)


if __name__ == "__main__":
    main()
