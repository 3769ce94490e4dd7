"""Times unsmear beside its peers and through its interfaces, and prints the tables of the docs."""

import argparse
import os
import re

import capacity
import equalizers
import features
import interfaces
import kills
import starts
import tables
from contenders import PEERS


def main():
    sections = {
        "peers": lambda wanted: equalizers.against_peers(wanted, [] if options.no_peers else PEERS),
        "butterfly": lambda _: equalizers.butterflies([] if options.no_peers else PEERS),
        "untuned": equalizers.untuned,
        "interfaces": interfaces.table,
        "starts": starts.table,
        "features": features.table,
        "capacity": capacity.table,
        "kills": kills.table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(sections)} (default: all but kills)"
    )
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the rows whose name matches")
    parser.add_argument("--no-peers", action="store_true", help="leave the peers out of their section")
    parser.add_argument("--write", action="store_true", help="put the tables in their pages under docs/")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section {', '.join(unknown)}: choose from {', '.join(sections)}")
    if options.write and (options.only or options.no_peers):
        parser.error("--write takes whole sections")

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each start would compile our sources, and not the libraries'
    print(tables.machine(), end="\n\n")
    for section in options.sections or [name for name in sections if name != "kills"]:
        text = sections[section](re.compile(options.only, re.IGNORECASE).search)
        print(text, end="\n\n", flush=True)
        if options.write:
            load = os.getloadavg()[0]
            busy = f" The load average was {load:.0f}, which inflates times." if load > 4 else ""
            tables.publish(section, f"{text}\n\n<sub>`make bench ARGS={section}` on {tables.machine()}{busy}</sub>")


if __name__ == "__main__":
    main()
