"""Prove, from the sizes, that computed subscripts stay inside their arrays."""

from collections.abc import Mapping

import numpy as np

from prspec.arrays import Integers, Vector
from prspec.errors import DataError
from prspec.language.evaluation import evaluate, grids
from prspec.language.model import Value, WeightedSpec
from prspec.language.sizes import Access
from prspec.language.syntax import Call, Expr, letters_in, names_in, unparse


def check_ranges(
    spec: WeightedSpec, constants: Mapping[str, Value], sizes: Mapping[str, int]
) -> None:
    for access in spec.computed:
        subscript = f"`{unparse(access.position)}` in `{unparse(access.read)}`"
        for name in sorted(names_in(access.position) & constants.keys()):
            if constants[name] % 1:
                raise DataError(f"{subscript} needs `{name}` to be whole, not {constants[name]:g}")
        found, size = reach(access, constants, sizes), sizes[access.axis.size]
        if found and not (found[0] >= 0 and found[1] < size):
            raise DataError(
                f"the subscript {subscript} reaches {found[0] if found[0] < 0 else found[1]}, but "
                f"that index runs from 0 to {size - 1} here. Rule it out with a condition, as in "
                "`sum(i if i > 0, ...)` or `where(c > 0, ..., 0)`, or change the sizes."
            )


def reach(
    access: Access, constants: Mapping[str, Value], sizes: Mapping[str, int]
) -> tuple[int, int] | None:
    """The least and the greatest position that may be read. None if none is."""
    moving = letters_in(access.position) & access.letters.keys()
    idle = access.letters.keys() - moving if moving else set()
    guards = [g for g in access.guards if letters_in(g) & moving or not letters_in(g) & idle]
    tested = letters_in(*guards) & access.letters.keys()
    counts = {letter: sizes[access.letters[letter].size] for letter in sorted(moving | tested)}
    # An affine subscript is extreme at the ends of any letter that no condition tests.
    letters = {
        letter: grid if letter in tested else grid * (counts[letter] - 1)
        for letter, grid in grids({k: n if k in tested else 2 for k, n in counts.items()}).items()
    }
    positions = evaluate(access.position, constants, sizes, letters)
    allowed = [_may_be(True, guard, constants, sizes, letters) for guard in guards]
    positions, *allowed = np.broadcast_arrays(positions, True, *allowed)
    read = positions[np.all(allowed, axis=0)]
    return (int(read.min()), int(read.max())) if read.size else None


def _may_be(
    truth: bool,
    test: Expr,
    constants: Mapping[str, Value],
    sizes: Mapping[str, int],
    letters: Mapping[str, Integers],
) -> Vector:
    """A test of anything but indices and constants may come out either way."""
    assert isinstance(test, Call)
    if test.function == "not":
        return _may_be(not truth, test.arguments[0], constants, sizes, letters)
    if test.function in ("and", "or"):
        left, right = (_may_be(truth, part, constants, sizes, letters) for part in test.arguments)
        return np.asarray(left & right if (test.function == "and") == truth else left | right)
    if names_in(test) <= {*constants, *letters, "d"}:
        return np.asarray(evaluate(test, constants, sizes, letters) == truth)
    return np.array(True)
