"""The options for Bayes decisions: `--priors` and `--costs`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from prspec.errors import DataError, did_you_mean

Priors = Annotated[
    str | None,
    typer.Option(
        metavar="LIST",
        help="The classes' probabilities: equal, or 0.9,0.1 in their order, or no=0.9,yes=0.1.",
    ),
]
Costs = Annotated[
    str | None,
    typer.Option(
        metavar="ROWS",
        help="Decide by least risk. A row for each true class, as in '0,1;5,0', in their order.",
    ),
]


def _numbers(parts: Sequence[str], option: str, classes: Sequence[str]) -> list[float]:
    try:
        values = [float(part) for part in parts]
    except ValueError:
        values = []
    if len(values) != len(classes):
        raise DataError(
            f"{option} needs {len(classes)} numbers with commas between them, one for each of the "
            f"classes {', '.join(classes)}; it has `{','.join(parts)}`"
        )
    return values


def priors(text: str | None, classes: Sequence[str]) -> list[float] | None:
    if text is None:
        return None
    _need_classes("--priors", classes)
    if text.strip().lower() == "equal":
        return [1 / len(classes)] * len(classes)
    parts = text.split(",")
    if "=" in text:
        named = {name.strip(): value for name, _, value in (p.rpartition("=") for p in parts)}
        for name in named.keys() - {*classes}:
            advice = did_you_mean(name, classes) or f"The classes are {', '.join(classes)}."
            raise DataError(f"--priors names `{name}`, which is not a class. {advice}")
        if not len(named) == len(parts) == len(classes):
            raise DataError(f"--priors must name each of these once: {', '.join(classes)}")
        parts = [named[name] for name in classes]
    return _numbers(parts, "--priors", classes)


def costs(text: str | None, classes: Sequence[str]) -> list[list[float]] | None:
    if text is None:
        return None
    _need_classes("--costs", classes)
    rows = [row for row in text.split(";") if row.strip()]
    if len(rows) != len(classes):
        raise DataError(
            f"--costs needs {len(classes)} rows with `;` between them, one for each of the "
            f"classes {', '.join(classes)}. Put the whole in quotes."
        )
    return [_numbers(row.split(","), "each row of --costs", classes) for row in rows]


def _need_classes(option: str, classes: Sequence[str]) -> None:
    if not classes:
        raise DataError(f"{option} needs classes, and this is a regression or has several labels")
