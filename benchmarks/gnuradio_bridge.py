"""The example flowgraph in GNU Radio, through the bridge and the service, beside the same samples in Python."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import tables

from unsmear import Equalizer
from unsmear.constellation import CONSTELLATIONS
from unsmear.files.samples import cyclic
from unsmear.references.patterns import Pattern

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from programs import bridge, run_flowgraph
from servers import Server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--symbols", type=int, default=2_000_000)
    symbols = parser.parse_args().symbols
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder) as server,
        bridge(server, "--datatype", "rf32", "--reference", "prbs23") as bridged,
    ):
        samples, decisions, seconds = run_flowgraph(bridged, folder, symbols)
    sent = cyclic(Pattern.of_prbs("prbs23", CONSTELLATIONS["bpsk"]).labels, 0, len(samples))
    differing = np.count_nonzero(decisions != Equalizer().process(samples, sent).decisions[:symbols])
    row = [
        f"{symbols:,}",
        str(differing),
        f"{np.mean(decisions != sent[:symbols]):.1e}",
        tables.millions(symbols / seconds),
    ]
    print(tables.machine())
    print(tables.markdown(["Decisions", "Unlike Python's", "BER", "M symbols/s"], [row]))
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
