"""A handful of the problems of tools/differential_solvers.py."""

import pytest

pytest.importorskip("cvxpy")

from differential import trials


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 407, 439, 451, 621, 815])
def test_a_drawn_problem_agrees_with_cvxpy(seed):
    verdict = trials.judge(trials.draw(seed, most_rows=20_000))
    assert (verdict.kind, verdict.confirmed) == ("solved", True), verdict.detail


@pytest.mark.parametrize("seed", [56, 804, 918, 1380, 1703, 2287])
def test_rounding_is_told_from_a_narrow_direction(seed):
    assert trials.judge(trials.draw(seed), limit=60).kind == "solved"


@pytest.mark.parametrize("seed", [11668, 11721])
def test_far_targets_do_not_loosen_the_tolerance(seed):
    assert trials.judge(trials.draw(seed)).kind == "solved"


def test_a_weight_without_curvature_does_not_hide_the_slopes_of_others():
    assert trials.judge(trials.draw(6053)).kind in ("solved", "separable")


@pytest.mark.parametrize("seed", [5264, 6394])
def test_a_sparse_table_may_hold_timestamps(seed):
    assert trials.judge(trials.draw(seed), limit=60).kind == "solved"


@pytest.mark.parametrize("seed", [8585, 8624])
def test_an_l1_term_finds_the_classes_common_shift_beside_vast_columns(seed):
    # Whether the last check can show it depends on the rounding of the BLAS at hand.
    assert trials.judge(trials.draw(seed), limit=60).at_minimum
