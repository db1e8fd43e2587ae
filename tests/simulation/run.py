"""Run many seeds, or show one's trace: python -m tests.simulation.run --help"""

import argparse
import gc
import multiprocessing
import sys
import time

from tests.simulation.world import complaints, simulate, trace


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=300, help="how many")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, help="only this one, with its trace")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    if options.seed is not None:
        print(*trace(simulate(options.seed)), *(found := complaints(options.seed)), sep="\n")
        return bool(found)
    gc.set_threshold(50_000)
    began, failed = time.monotonic(), 0
    with multiprocessing.Pool(options.processes) as pool:
        for found in pool.imap(complaints, range(options.first, options.first + options.seeds), 10):
            if found:
                failed += 1
                print(*found, sep="\n", flush=True)
    print(f"{failed} of {options.seeds:,} seeds failed, in {time.monotonic() - began:.0f} s")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
