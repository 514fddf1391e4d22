"""The values of a spec's constants, which may be arrays."""

from collections.abc import Iterator, Mapping

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.language.evaluation import evaluate, grids
from prspec.language.model import Spec, Value
from prspec.language.source import composed
from prspec.language.syntax import Formula, unparse


class Constants(Mapping[str, Value]):
    """A copy that can be a cache's key."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = dict(values)
        self._key = tuple(
            (name, (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value)
            for name, value in values.items()
        )

    def __getitem__(self, name: str) -> Value:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constants) and self._key == other._key


def given_arrays(spec: Spec, overrides: Mapping[str, object] | None) -> dict[str, Floats]:
    """The array constants that are set, or listed in the spec. One number may stand for all."""
    arrays = {name: a.listed for name, a in spec.arrays.items() if a.listed is not None}
    for key, value in (overrides or {}).items():
        if (name := composed(str(key))) in spec.arrays:
            try:
                arrays[name] = np.array(value, np.float64)
            except (TypeError, ValueError):
                arrays[name] = np.array(np.nan)
            if not np.isfinite(arrays[name]).all():
                raise DataError(f"the constant `{name}` must hold finite numbers, not {value!r}")
    return arrays


def filled(formula: Formula, constants: Mapping[str, Value], sizes: Mapping[str, int]) -> Floats:
    """An array constant at its full shape: as it is given, or else by its formula."""
    shape = tuple(sizes[size] for size in formula.shape)
    if (values := constants.get(formula.name)) is None:
        values = evaluate(
            formula.body, constants, sizes, grids(dict(zip(formula.indices, shape, strict=True)))
        )
    elif np.shape(values) not in ((), shape):
        raise DataError(
            f"the constant `{unparse(formula.head)}` needs {_count(shape)} here, and has "
            f"{_count(np.shape(values))}. Give them all, or one number for all."
        )
    if not np.isfinite(values).all():
        raise formula.at.error(f"the constant `{formula.name}` is not finite")
    return np.array(np.broadcast_to(values, shape), np.float64)


def _count(shape: tuple[int, ...]) -> str:
    return f"{' × '.join(map(str, shape))} values"
