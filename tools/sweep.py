"""Time workloads that are drawn from a seed, each beside its fastest peer, the worst first."""

import argparse
import json
import statistics
import sys
import warnings
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.draws import drawn


def _line(result: dict[str, Any]) -> str:
    name, peer = min(result["peers"].items(), key=lambda entry: entry[1]["ratio"])
    worse = "" if peer["equal_quality"] else "  OURS IS WORSE"
    timing = f"{peer['ratio']:7.2f}x {result['seconds'] * 1000:9.2f} ms"
    return f"{timing}  {result['number']:3}  {result['title']} ({name}){worse}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the draws to run")
    parser.add_argument("--list", action="store_true", help="only name the draws")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # a fixed number of epochs is not meant to converge
    machine, results = harness.measure_machine(), []
    for number in arguments.only or range(arguments.count):
        title, harness.WORKLOADS["drawn"] = drawn(arguments.seed, number)
        if arguments.list:
            print(number, title)
            continue
        results.append(harness.run("drawn", arguments.rounds, machine, [], 10) | {"number": number})
        results[-1]["ratio"] = min(peer["ratio"] for peer in results[-1]["peers"].values())
        print(_line(results[-1]), file=sys.stderr, flush=True)
    if results:
        results.sort(key=lambda result: result["ratio"])
        ratios = [result["ratio"] for result in results]
        print(*map(_line, results), sep="\n")
        good = sum(ratio >= 1.5 for ratio in ratios)
        print(f"median {statistics.median(ratios):.2f}x; {good} of {len(ratios)} at 1.5x or more")
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
