"""Check the array constants and the columns that a spec declares."""

from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.language.document import Document, plain
from prspec.language.model import ArrayConstant, Column
from prspec.language.parser import parse_head
from prspec.language.scope import SAMPLE, Entry, Scope
from prspec.language.sizes import CLASSES
from prspec.language.source import Text
from prspec.language.syntax import Axis, Call, Expr, Name, number


def array_keys(document: Document) -> list[Text]:
    constants = document.get("constants")
    keys = constants if isinstance(constants, dict) else {}
    for key in keys:
        if isinstance(keys[key], list) and "[" not in key:
            raise key.error(
                "an array constant needs an index",
                f"Write `{key}[c]` for the classes, or `{key}[i]` for the features.",
            )
    return [key for key in keys if "[" in key]


def read_arrays(document: Document, scope: Scope) -> dict[str, ArrayConstant]:
    arrays, plain_scope = {}, scope.copy()
    del plain_scope.entries["n"]
    plain_scope.absent["n"] = "A constant cannot depend on the number of samples."
    for key in array_keys(document):
        given = document["constants"][key]
        formula = plain_scope.formula(key, given if isinstance(given, Text) else Text("0"))
        listed = None if isinstance(given, Text) else _listed(key, given, len(formula.axes))
        arrays[formula.name] = ArrayConstant(formula, listed)
        scope.declare(formula.name, Entry(formula.axes, meaning="an array constant"), formula.at)
    return arrays


def _listed(key: Text, given: Any, rank: int) -> Floats:
    try:
        values = np.array(plain(given), np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != rank or not values.size or not np.isfinite(values).all():
        example = "[" * rank + "1, 2" + "]" * rank
        raise key.error(
            f"`{key}` must be one number, a formula, or lists of numbers with equal lengths",
            f"With these indices, a list looks like {example}.",
        )
    return values


def sizes_of_lists(arrays: dict[str, ArrayConstant], scope: Scope) -> dict[str, Expr]:
    """An index that nothing else gives a size takes the length of a constant's list."""
    sizes: dict[str, Expr] = {}
    for name, array in arrays.items():
        for place, (letter, axis) in enumerate(
            zip(array.formula.indices, array.formula.axes, strict=True)
        ):
            if array.listed is None and not axis.known:  # as the same letter has it elsewhere
                axis.join(scope.sizes.of_any(letter, array.formula.at))
            elif not axis.known:
                axis.join(Axis(size := f"length_{len(sizes) + 1}"))
                scope.sizes.of_letter.setdefault(letter, size)
                sizes[size] = Call("length", (Name(name), number(place)), at=array.formula.at)
    return sizes


def read_columns(document: Document, scope: Scope) -> tuple[Column, ...]:
    columns = []
    for key, domain in document.get("columns", {}).items():
        head = parse_head(key)
        if len(head.subscripts) > 1:
            raise key.error(
                "a column with two indices is not supported",
                "It has one value for each row, or one for each class, as in `teacher[c]`.",
            )
        axes = tuple(Axis(CLASSES) for _ in head.subscripts)
        scope.declare(head.name, Entry(axes, SAMPLE, "a column"), head.at)
        columns.append(Column(head.name, plain(domain), bool(axes)))
    return tuple(columns)
