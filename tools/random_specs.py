"""Check random specs: `python tools/random_specs.py [--count 2000] [--seed 0] [--compiled]`.

Each must agree with the reference in every kernel, or be refused for a true reason. Without
`--compiled` the generated code is interpreted, which is ten times faster, and only a failure is
compiled, to confirm it.
"""

import argparse
import json
import math
import sys
from collections import Counter
from typing import Any

from fuzzing.interpreted import InterpretedKernels
from fuzzing.random_specs import TRUE_REFUSALS, specs, validate_everything
from hypothesis import HealthCheck, Phase, given, seed, settings

from prspec import SpecError
from prspec.runtime.kernels import Kernels


def draw(count: int, start: int) -> list[dict[str, Any]]:
    found: dict[str, Any] = {}

    @seed(start)
    @settings(
        max_examples=count + count // 10 + 5,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(specs())
    def collect(document: dict[str, Any]) -> None:
        found[json.dumps(document)] = document

    collect()
    return list(found.values())[-count:]


def outcome(document: dict[str, Any], kind: type[Kernels]) -> str:
    try:
        verdicts = validate_everything(document, kind)
    except Exception as error:
        if isinstance(error, SpecError) and (reason := TRUE_REFUSALS.search(str(error))):
            return f"refused: {reason[0]}"
        if kind is not Kernels:
            return outcome(document, Kernels)
        print(f"{json.dumps(document)}\n{type(error).__name__}: {str(error)[:600]}\n", flush=True)
        return "FAILED"
    return "agreed" + " within a range" * any(verdict.limit < math.inf for verdict in verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compiled", action="store_true")
    arguments = parser.parse_args()
    kind = Kernels if arguments.compiled else InterpretedKernels
    tally = Counter(outcome(spec, kind) for spec in draw(arguments.count, arguments.seed))
    print(json.dumps(dict(sorted(tally.items()))))
    sys.exit("FAILED" in tally)


if __name__ == "__main__":
    main()
