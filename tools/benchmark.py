"""Time prspec beside its peers: `python tools/benchmark.py [NAME...]`.

It installs nothing. The peers are the dependency group `peers`; one that is missing is named.
"""

import argparse
import fnmatch
import importlib
import json
import pkgutil
import sys
import time
import warnings
from pathlib import Path

import benchmarks
from benchmarks import harness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["*"], help="workloads, or patterns like 'net-*'"
    )
    parser.add_argument("--list", action="store_true", help="only name the workloads")
    parser.add_argument("--skip", action="append", default=[], help="leave out this peer")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--limit", type=float, default=10, help="seconds after which a hopeless peer is stopped"
    )
    parser.add_argument("--json", type=Path, help="merge the results into this file")
    arguments = parser.parse_args()
    for module in pkgutil.iter_modules(benchmarks.__path__):
        importlib.import_module(f"benchmarks.{module.name}")
    chosen = [
        name for pattern in arguments.names for name in fnmatch.filter(harness.WORKLOADS, pattern)
    ]
    if arguments.list or not chosen:
        print("\n".join(chosen or harness.WORKLOADS))
        sys.exit(0 if chosen else 2)

    warnings.simplefilter("ignore")  # a fixed number of epochs is not meant to converge
    machine = harness.measure_machine()
    print(machine, flush=True)
    equal = True
    for name in chosen:
        start = time.perf_counter()
        result = harness.run(name, arguments.rounds, machine, arguments.skip, arguments.limit)
        print(harness.describe(name, result))
        print(f"  measured in {time.perf_counter() - start:.0f} s", flush=True)
        equal &= all(peer["equal_quality"] for peer in result["peers"].values())
        if arguments.json:
            known = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
            arguments.json.write_text(json.dumps(known | {name: result}, indent=1) + "\n")
    sys.exit(0 if equal else 1)


if __name__ == "__main__":
    main()
