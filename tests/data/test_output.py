import csv
import io

import numpy as np
import pytest

from prspec.data import write_predictions


def written(header, columns):
    stream = io.StringIO()
    write_predictions(stream, header, columns)
    return list(csv.reader(io.StringIO(stream.getvalue())))


@pytest.mark.parametrize("label", ["-1", "+1", "01", "-1.50", "+", "-", "a-b", "<=50K", 'a,"b"\nc'])
def test_ordinary_labels_stay_as_typed(label):
    assert written(["y"], [[label]]) == [["y"], [label]]


@pytest.mark.parametrize("label", ["=1+1", "+A1", "-1+2", "@SUM(1)", " =1", "-inf", "＝1", '"=1"'])
def test_formulas_are_made_inert_in_cells_and_in_the_header(label):
    assert written([label], [np.array([label])]) == [["'" + label]] * 2


def test_a_formula_after_another_separator_is_inert_too():
    assert written(None, [["a;=1", "a\t=1"]]) == [["a;'=1"], ["a\t'=1"]]


def test_numbers_keep_every_digit():
    assert written(None, [["a"], np.array([-1 / 3])]) == [["a", repr(-1 / 3)]]
