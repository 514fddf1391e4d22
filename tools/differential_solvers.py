"""Compare `update: auto` with CVXPY on seeded problems. A false claim or a crash fails."""

import argparse
import sys
from collections import Counter

from differential.trials import draw, judge, with_structure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first one")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--only", type=int, nargs="+", help="replay these seeds")
    parser.add_argument("--most-rows", type=int, default=1_000_000)
    parser.add_argument("--slow", type=float, default=10, help="list fits of over so many seconds")
    parser.add_argument("--limit", type=float, default=60, help="processor seconds for a fit")
    parser.add_argument("--structured", action="store_true", help="add norms and constraints")
    arguments = parser.parse_args()
    tally: Counter[str] = Counter()
    for seed in arguments.only or range(arguments.seed, arguments.seed + arguments.count):
        trial = draw(seed, arguments.most_rows)
        verdict = judge(with_structure(trial) if arguments.structured else trial, arguments.limit)
        tally[verdict.kind] += 1
        tally["solved, where CVXPY fell short"] += (
            verdict.kind == "solved" and not verdict.confirmed
        )
        right = verdict.kind in ("solved", "separable")
        if arguments.only or not right or verdict.seconds > arguments.slow:
            print(
                f"{trial}\n  {verdict.kind}, {verdict.seconds:.1f} s: {verdict.detail}", flush=True
            )
    print(", ".join(f"{kind}: {count}" for kind, count in tally.most_common()))
    return int(bool(tally["false claim"] or tally["traceback"]))


if __name__ == "__main__":
    sys.exit(main())
