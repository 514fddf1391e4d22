"""Arguments and output that several commands share."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from prspec.errors import DataError

SpecArgument = Annotated[
    str, typer.Argument(metavar="SPEC", help="A YAML file, or a shipped spec's name.")
]
DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet, xlsx, LIBSVM or NumPy file, or one of sample:iris, sample:wine, "
        "sample:breast-cancer, sample:digits and sample:diabetes.",
    ),
]
Target = Annotated[
    str | None, typer.Option(metavar="COL", help="The column to predict. Default: the last.")
]
Drop = Annotated[list[str] | None, typer.Option(metavar="COL", help="Leave a column out.")]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="COL", help="Use a column that looks like an id or date."),
]
Categorical = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="Treat a column's values as categories.")
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set a constant.")
]
Epochs = Annotated[int | None, typer.Option(metavar="N", help="The most epochs to run.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Seeds the start, the order and the folds.")]
Standardize = Annotated[
    bool, typer.Option("--standardize", help="Scale each feature to mean 0 and variance 1.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def constants(settings: Iterable[str] | None) -> dict[str, float]:
    values = {}
    for setting in settings or ():
        name, _, text = setting.partition("=")
        try:
            values[name.strip()] = float(text)
        except ValueError:
            raise DataError(f"--set takes NAME=NUMBER, as in eta=0.1, not `{setting}`") from None
    return values


def tell(kind: str, sentences: Iterable[str]) -> None:
    for sentence in dict.fromkeys(sentences):
        print(f"{kind}: {sentence}", file=sys.stderr)


def print_table(rows: Iterable[Iterable[str]], indent: str = "") -> None:
    cells = [list(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
