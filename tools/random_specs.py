"""Check random specs: `python tools/random_specs.py [--count 2000] [--seed 0] [--compiled]`.

Each must agree with the reference in every kernel, or be refused for a true reason. Each seed from
`--seed` on gives one spec, so a run can be split, and `--only 17 905` replays two specs. Without
`--compiled` the generated code is interpreted, which is ten times faster.
"""

import argparse
import gc
import json
import sys
import time
from collections import Counter

from fuzzing.interpreted import InterpretedKernels
from fuzzing.random_specs import family_of, outcome, printed_outcome, spec_for

from prspec.kernels.module import Kernels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--only", type=int, nargs="+", metavar="SEED")
    parser.add_argument("--family", nargs="+", help="skip the seeds of all others")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--printed", action="store_true", help="check only the derivations")
    arguments = parser.parse_args()
    gc.set_threshold(50_000)  # the collector would spend a tenth of the time on SymPy's objects
    kind, tally = Kernels if arguments.compiled else InterpretedKernels, Counter[tuple[str, str]]()
    for seed in arguments.only or range(arguments.seed, arguments.seed + arguments.count):
        if arguments.family and family_of(seed) not in arguments.family:
            continue
        start, document = time.process_time(), spec_for(seed)
        result = printed_outcome(document) if arguments.printed else outcome(document, kind)
        tally[family_of(seed), result.kind] += 1
        print(f"{seed} {family_of(seed)}: {result.kind} ({time.process_time() - start:.1f} s)")
        if result.message:  # JSON is YAML, so the first line is a spec that `prspec` reads
            print(f"{json.dumps(document)}\n{result.message[:800]}\n")
        sys.stdout.flush()
    for (family, result_kind), count in sorted(tally.items()):
        print(f"{count:5} {family}: {result_kind}")
    sys.exit(any(result_kind == "FAILED" for _, result_kind in tally))


if __name__ == "__main__":
    main()
