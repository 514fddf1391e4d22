"""A seeded handful of what `tools/random_specs.py` and `tools/planted_faults.py` do at length."""

import math
from random import Random

import pytest
from fuzzing.density_specs import density
from fuzzing.interpreted import InterpretedKernels
from fuzzing.mutants import is_rejected, mutants, try_all
from fuzzing.random_specs import outcome, spec_for

from prspec.kernels.module import DENSE, Kernels
from prspec.language import load_spec
from prspec.training.build import source_of


@pytest.mark.parametrize("seed", [0, 1, 8, 9, 10, 11, 14, 73, 200212, 200617])
def test_random_specs_agree_with_the_reference(seed):
    result = outcome(spec_for(seed), InterpretedKernels)
    assert result.kind != "FAILED", result.message


@pytest.mark.parametrize("seed", range(2))
def test_random_mixtures_and_simplices_agree_with_the_reference(seed):
    documents = (density(Random(100 * seed + draw)) for draw in range(100))
    document = next(d for d in documents if "sizes" in d["discriminant"])
    assert outcome(document, InterpretedKernels).kind.startswith("agreed")


def test_a_random_spec_agrees_when_compiled():
    assert outcome(spec_for(3), Kernels).kind == "agreed"


@pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
def test_no_planted_fault_survives():
    tally, _ = try_all(load_spec("perceptron-margin"), every=7)
    assert tally["rejected"] > 40
    assert tally["SURVIVED"] == 0


def test_no_fault_in_the_kernels_of_sparse_counts_survives():
    tally, _ = try_all(load_spec("naive-multinomial"), every=3)
    assert tally["rejected"] > 15
    assert tally["SURVIVED"] == 0


def test_a_reach_that_skips_the_last_unit_or_a_direction_of_another_sample_is_rejected():
    spec = load_spec("backprop")
    chosen = [
        mutant
        for mutant in mutants(source_of(spec, everything=True))
        if (mutant.function, mutant.kind) == ("loss_gradient", "loop bound")
        or (mutant.function == "loss_terms" and "= direction[" in mutant.change)
    ]
    assert {mutant.function for mutant in chosen} == {"loss_gradient", "loss_terms"}
    passed = [m.change for m in chosen if not is_rejected(spec, m, {(m.function, DENSE): math.inf})]
    assert not passed


@pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
def test_no_fault_in_the_steps_on_coefficients_survives():
    tally, _ = try_all(load_spec("kernel-perceptron"), every=3)
    assert tally["rejected"] > 10
    assert tally["SURVIVED"] == 0
