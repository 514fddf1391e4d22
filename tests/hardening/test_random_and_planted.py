"""A seeded handful of what `tools/random_specs.py` and `tools/planted_faults.py` do at length."""

import pytest
from fuzzing.interpreted import InterpretedKernels
from fuzzing.mutants import try_all
from fuzzing.random_specs import outcome, spec_for, specs
from hypothesis import Phase, given, settings

from prspec.runtime.kernels import Kernels
from prspec.spec import load_spec


@settings(max_examples=10, derandomize=True, deadline=None, phases=[Phase.generate])
@given(specs)
def test_random_specs_agree_with_the_reference(document):
    result = outcome(document, InterpretedKernels)
    assert result.kind != "FAILED", result.message


def test_a_random_spec_agrees_when_compiled():
    assert outcome(spec_for(3), Kernels).kind == "agreed"


@pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
def test_no_planted_fault_survives():
    tally, _ = try_all(load_spec("perceptron-margin"), every=7)
    assert tally["rejected"] > 40
    assert tally["SURVIVED"] == 0
