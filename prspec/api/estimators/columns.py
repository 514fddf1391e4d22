"""A spec's columns in Python: from `columns=`, or from the frame X."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.errors import DataError, did_you_mean
from prspec.language.model import Column, Spec
from prspec.wording import listed

#: For some of a spec's columns, the names of those in a frame that hold them.
Sources = dict[str, list[str]]


@dataclass(frozen=True)
class Columns:
    #: Those that this call reads.
    wanted: Sequence[Column]
    #: What `columns=` gave: values, and names of X's columns.
    values: dict[str, Any]
    sources: Sources
    #: The names that `fit` was given.
    earlier: Sources

    @classmethod
    def of(cls, spec: Spec, X: Any, given: Any, earlier: Sources, *, training: bool) -> "Columns":
        wanted = spec.columns if training else spec.prediction_columns
        values, sources = {}, {}
        for name, value in _by_name(spec, given).items():
            names = [value] if isinstance(value, str) else value
            words = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
            if isinstance(value, str) or (words and {*names} & {*_names(X)}):
                for absent in {*names} - {*_names(X)}:
                    raise DataError(f"`columns` names `{absent}`, and X has no column of that name")
                sources[name] = list(names)
            elif any(column.name == name for column in wanted):
                values[name] = value
        earlier = {column.name: earlier.get(column.name, [column.name]) for column in spec.columns}
        return cls(wanted, values, sources, earlier)

    def split(self, X: Any) -> tuple[Any, dict[str, Any]]:
        """X without the columns that are no features, and the values of those that are wanted."""
        values = dict(self.values)
        if self.earlier and (names := _names(X)):
            for column in self.wanted:
                own = self.sources.get(column.name, self.earlier[column.name])
                if column.name not in values and {*own} <= {*names}:
                    values[column.name] = X[own if own[1:] else own[0]]
            taken = {n for own in (*self.earlier.values(), *self.sources.values()) for n in own}
            X = X[[name for name in names if name not in taken]] if taken & {*names} else X
        return X, {c.name: _array(c, values[c.name]) for c in self.wanted if c.name in values}

    def of_part(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """`columns=` for some of the rows, which have these values."""
        return {**self.values, **values, **self.sources}


def _names(X: Any) -> list[str]:
    """Of a frame's columns, or a structured array's fields."""
    if fields := getattr(getattr(X, "dtype", None), "names", None):
        return list(fields)
    is_frame = hasattr(X, "columns") and getattr(X, "ndim", 2) == 2
    return list(X.columns) if is_frame else []


def _by_name(spec: Spec, given: Any) -> Mapping[str, Any]:
    names = [column.name for column in spec.columns]
    if given is None or isinstance(given, Mapping):
        for name in (given or {}).keys() - {*names}:
            advice = did_you_mean(str(name), names) or f"It has: {', '.join(names) or 'none'}."
            raise DataError(f"the spec `{spec.name}` has no column `{name}`. {advice}")
        return given or {}
    if present := [name for name in names if name in _names(given)]:
        return {name: given[name] for name in present}
    if len(names) != 1:
        raise DataError(
            f"`{spec.name}` has the columns {listed(names)}: give a dict or a frame of them"
            if names
            else f"`columns` was given, and the spec `{spec.name}` has none"
        )
    return {names[0]: given}


def _array(column: Column, values: Any) -> Any:
    array = np.asarray(values)
    if array.shape[1:] == (1,) and not column.per_class:
        array = array[:, 0]
    return array.tolist() if array.dtype.hasobject else array  # a frame's cells may hold lists
