"""Awkward tables, each made exactly from a well-scaled one that a reference solver finds easy."""

from dataclasses import dataclass, field

import numpy as np
from scipy import linalg


@dataclass
class Table:
    X: np.ndarray
    #: Well-scaled columns, the last of them constant, with [X, 1] @ basis = plain.
    plain: np.ndarray
    basis: np.ndarray
    #: Rows of weights, the bias last, that are known to give scores of 0.
    null: np.ndarray
    traits: list[str] = field(default_factory=list)


def draw(rng: np.random.Generator, rows: int, wide: int) -> Table:
    """With `wide` more columns, which are levels of a category or scattered values."""
    blocks, traits = [], set()
    for _ in range(rng.integers(1, 6)):
        kind = rng.choice(list(_KINDS), p=[0.25, 0.15, 0.15, 0.1, 0.08, 0.17, 0.05, 0.05])
        blocks.append(_KINDS[kind](rng, rows))
        traits.add(str(kind))
    if wide:
        kind = rng.choice(
            ["levels", "scattered", "dense"] if wide < 1000 else ["levels", "scattered"]
        )
        X = _levels(rng, rows, wide) if kind == "levels" else _grid(rng, rows, wide)
        X = X * (rng.random(X.shape) < 10 / wide) if kind == "scattered" else X
        unit = 1.0 if kind == "levels" else 2.0 ** rng.choice([0, 0, 10, -6])
        blocks.append((X * unit, X, np.eye(wide) / unit, np.zeros(wide), []))
        traits.add(f"{wide} {kind}")
    X, plain = (np.hstack([block[k] for block in blocks]) for k in (0, 1))
    basis = linalg.block_diag(*(block[2] for block in blocks), 1.0)
    basis[-1, :-1] = np.concatenate([block[3] for block in blocks])
    null, start = [], 0
    for block in blocks:
        for *own, bias in block[4]:
            null.append(np.zeros(len(basis)))
            null[-1][start : start + len(own)], null[-1][-1] = own, bias
        start += block[0].shape[1]
    plain = np.c_[plain, np.ones(rows)]
    return Table(X, plain, basis, np.reshape(null, (-1, len(basis))), sorted(traits))


def _grid(rng, rows, columns):
    """Few binary digits, so that the sums and products below are exact."""
    return np.round(rng.normal(size=(rows, columns)) * 64) / 64


def _levels(rng, rows, count):
    odds = 1 / np.arange(1, count + 1) ** rng.choice([0, 1])
    return 1.0 * (rng.choice(count, rows, p=odds / odds.sum())[:, None] == np.arange(count))


# Each kind gives its columns, their plain form, the basis and its row for the bias, and null rows.


def _ordinary(rng, rows):
    count = int(rng.integers(1, 8))
    Z = _grid(rng, rows, count)
    return Z, Z, np.eye(count), np.zeros(count), []


def _scaled(rng, rows):
    Z, units = _grid(rng, rows, 2), 2.0 ** rng.integers(-20, 31, 2)
    return Z * units, Z, np.diag(1 / units), np.zeros(2), []


def _offset(rng, rows):
    """Years, coordinates and timestamps."""
    Z = _grid(rng, rows, 1)
    origin, unit = [(2012, 4), (40.75, 1 / 32), (1.7e9, 2**20), (1.7e9, 64), (-3e5, 1)][
        rng.integers(5)
    ]
    return origin + unit * Z, Z, np.eye(1) / unit, [-origin / unit], []


def _near_repeat(rng, rows):
    """A start, and an end that differs from it by little."""
    Z, unit = _grid(rng, rows, 2), 2.0 ** rng.integers(10, 28)
    origin = rng.choice([0, 2**31])
    start = origin + unit * Z[:, 0]
    basis = np.array([[1 / unit, -1], [0, 1]])
    return np.c_[start, start + Z[:, 1]], Z, basis, [-origin / unit, 0], []


def _sum(rng, rows):
    """Two parts and their total."""
    Z, unit = _grid(rng, rows, 2), 2.0 ** rng.integers(0, 12)
    X, basis = unit * np.c_[Z, Z.sum(axis=1)], np.array([[1, 0, 1], [0, 1, 1], [0, 0, -1]]) / unit
    return X, np.c_[Z, np.zeros(rows)], basis, np.zeros(3), [[1, 1, -1, 0]]


def _dummies(rng, rows):
    count = int(rng.integers(2, 9))
    Z = _levels(rng, rows, count)
    return Z, Z, np.eye(count), np.zeros(count), [[*[1] * count, -1]]


def _constant(rng, rows):
    value = rng.choice([0.0, 1.0, 2024.0])
    return np.full((rows, 1), value), np.zeros((rows, 1)), np.eye(1), [-value], [[1, -value]]


def _heavy_tail(rng, rows):
    X = np.round(np.exp(rng.normal(8, 2, (rows, 1))))
    return X, X / 2**15, np.eye(1) / 2**15, [0], []


_KINDS = {
    "ordinary": _ordinary,
    "scales": _scaled,
    "offset": _offset,
    "near repeat": _near_repeat,
    "sum": _sum,
    "dummies": _dummies,
    "constant": _constant,
    "heavy tail": _heavy_tail,
}
