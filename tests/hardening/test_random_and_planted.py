"""A seeded handful of what `tools/random_specs.py` and `tools/planted_faults.py` do at length."""

import pytest
from fuzzing.interpreted import InterpretedKernels
from fuzzing.mutants import try_all
from random_specs import draw, outcome

from prspec.runtime.kernels import Kernels
from prspec.spec import load_spec


@pytest.mark.parametrize(("kind", "count", "seed"), [(InterpretedKernels, 6, 1), (Kernels, 1, 2)])
def test_random_specs_agree_with_the_reference(kind, count, seed):
    outcomes = [outcome(spec, kind) for spec in draw(count, seed)]
    assert "FAILED" not in outcomes
    assert any(result.startswith("agreed") for result in outcomes)


@pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
def test_no_planted_fault_survives():
    tally, _ = try_all(load_spec("perceptron-margin"), every=7)
    assert tally["rejected"] > 40
    assert tally["SURVIVED"] == 0
