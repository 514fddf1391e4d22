import csv
import io
import json
import sys
from typing import NamedTuple

import numpy as np
import pytest

from prspec.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(word):
            raise AssertionError(f"{word} is not JSON")

        return json.loads(self.out, parse_constant=refuse)

    @property
    def rows(self):
        return list(csv.reader(io.StringIO(self.out)))

    @property
    def labels(self):
        return [row[0] for row in self.rows[1:]]


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["prspec", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        ran = Ran(stop.value.code or 0, *capsys.readouterr())
        assert ran.status == status, ran.err
        return ran

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, rows, separator=","):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
        return tmp_path / name

    return write


@pytest.fixture
def visits():
    """A table with a text column, missing values, and a label that all columns bear on."""
    rng = np.random.default_rng(0)
    rows = [["age", "town", "dose", "outcome"]]
    for row in range(90):
        age, town, dose = int(rng.integers(20, 80)), rng.integers(3), round(rng.normal(), 2)
        better = (age - 50) / 15 + dose + town - 1 + rng.normal(0, 0.7) > 0
        name = ["Ayr", "Bath", "Cork"][town]
        rows.append([age if row % 11 else "", name, dose, "better" if better else "worse"])
    return rows


@pytest.fixture(scope="session")
def regression_spec():
    return {"extends": "least-squares"}
