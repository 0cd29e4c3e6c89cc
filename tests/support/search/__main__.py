"""Runs the search for as long as it is asked to, and prints each kind of fault once."""

import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from support.search.dynamic_motifs import DYNAMIC_MOTIFS
from support.search.engines import ENGINES, Fault, find_faults
from support.search.generator import generate, generate_dynamic
from support.search.motifs import MOTIFS
from support.search.report import report


class Worker:
    """Runs cases in a child process, so that a crash is a fault that can be shrunk."""

    def __init__(self):
        self._pool = None

    def find_faults(self, case, engines):
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self._pool.submit(find_faults, case, engines).result()
        except BrokenProcessPool:
            self._pool = None
        if len(engines) == 1:
            return [Fault(engines[0], "crash", "the process died")]
        faults = [fault for engine in engines for fault in self.find_faults(case, [engine])]
        return faults or [Fault(engines[-1], "crash", "the process died, but only once")]


def search(seeds, families, engines, is_dynamic):
    worker, kinds = Worker(), Counter()
    fixed = [family for family in families if family in MOTIFS and not is_dynamic]
    for seed in seeds:
        print(f"seed {seed}", end="\r", file=sys.stderr)
        case = generate(seed, fixed) if fixed and seed % 2 else generate_dynamic(seed, families)
        if faults := worker.find_faults(case, engines):
            print(f"seed {seed} fails, and is being shrunk: {faults[0]}", file=sys.stderr)
            kind, program = report(seed, case, faults[0], engines, worker.find_faults)
            if kind not in kinds:
                print(program, flush=True)
            kinds[kind] += 1
    for kind, count in kinds.most_common():
        print(f"# {count} x {kind}")
    print(f"# {kinds.total()} of {len(seeds)} graphs failed")
    return 1 if kinds else 0


def main():
    parser = argparse.ArgumentParser(prog="python -m support.search", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="how many graphs to try")
    parser.add_argument("--engines", nargs="+", default=ENGINES, help=f"default: {ENGINES}")
    families = [*MOTIFS, *DYNAMIC_MOTIFS]
    parser.add_argument("--families", nargs="+", default=families, choices=families)
    parser.add_argument("--dynamic", action="store_true", help="try only graphs with dynamic sizes")
    given = parser.parse_args()
    logging.getLogger("hotshoe").setLevel(logging.ERROR)  # Many graphs fall back to "portable".
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOTSHOE_CACHE_DIR=folder, HOTSHOE_CACHE_SIZE="20M")
        seeds = range(given.seed, given.seed + given.count)
        return search(seeds, given.families, given.engines, given.dynamic)


if __name__ == "__main__":
    sys.exit(main())
