"""Runs the experiments of both papers: prints their tables, and renews the tables and figures of docs/papers.md."""

import argparse
from pathlib import Path

from experiments import equalization, small_problems, speech


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, help=f"the folder of {speech.SPEAKERS_FILE} and {speech.VOWELS_FILE}")
    options = parser.parse_args()
    equalization.run()
    small_problems.run()
    speech.run(options.speech)


if __name__ == "__main__":
    main()
