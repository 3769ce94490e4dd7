"""Times unsmear beside its peers and through its interfaces, and prints the tables of docs/performance.md."""

import argparse
import re

import equalizers
import tables
from contenders import PEERS


def main():
    sections = {
        "peers": lambda wanted: equalizers.against_peers(wanted, [] if options.no_peers else PEERS),
        "untuned": equalizers.untuned,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(sections)} (default: all)")
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the rows whose name matches")
    parser.add_argument("--no-peers", action="store_true", help="leave the peers out of their section")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section {', '.join(unknown)}: choose from {', '.join(sections)}")
    if options.write and (options.only or options.no_peers):
        parser.error("--write takes whole sections")

    def report(section, text):
        print(f"{text}\n", flush=True)
        if options.write:
            tables.publish(section, text)

    report("machine", tables.machine())
    for section in options.sections or sections:
        report(section, sections[section](re.compile(options.only, re.IGNORECASE).search))


if __name__ == "__main__":
    main()
