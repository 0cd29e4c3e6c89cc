"""Runs the search for as long as it is asked to, and prints each kind of fault once."""

import argparse
import faulthandler
import os
import sys
import tempfile
from collections import Counter

from support.search.engines import ENGINES, find_faults
from support.search.generator import generate
from support.search.motifs import MOTIFS
from support.search.report import report


def main():
    parser = argparse.ArgumentParser(prog="python -m support.search", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="how many graphs to try")
    parser.add_argument("--engines", nargs="+", default=ENGINES, help=f"default: {ENGINES}")
    parser.add_argument("--families", nargs="+", default=list(MOTIFS), choices=list(MOTIFS))
    arguments = parser.parse_args()
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOTSHOE_CACHE_DIR=folder, HOTSHOE_CACHE_SIZE="20M")
        return search(arguments)


def search(arguments):
    kinds = Counter()
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        print(f"seed {seed}", end="\r", file=sys.stderr)  # After a crash, this names the graph.
        case = generate(seed, arguments.families)
        if faults := find_faults(case, arguments.engines):
            kind, program = report(seed, case, faults[0], arguments.engines)
            if kind not in kinds:
                print(program, flush=True)
            kinds[kind] += 1
    for kind, count in kinds.most_common():
        print(f"# {count} x {kind}")
    print(f"# {kinds.total()} of {arguments.count} graphs failed")
    return 1 if kinds else 0


if __name__ == "__main__":
    sys.exit(main())
