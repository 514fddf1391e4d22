"""Arguments and output that several commands share."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import completion
from prspec.errors import DataError
from prspec.progress import progress_bar
from prspec.wording import in_columns

if TYPE_CHECKING:
    from prspec.api.experiment.metrics import Metric
    from prspec.data import Dataset
    from prspec.data.choice import Choice
    from prspec.data.encoded import Encoded
    from prspec.language import Spec
    from prspec.training import Fitted, Options

_NOT_SPECS = (".csv", ".tsv", ".parquet", ".xlsx", ".libsvm", ".npy", ".npz", ".prspec")


def _spec_given(source: str) -> str:
    if source.startswith("sample:") or source.lower().endswith(_NOT_SPECS):
        raise DataError(f"the first argument is the spec, and {source} is not one.")
    return source


SpecArgument = Annotated[
    str,
    typer.Argument(
        metavar="SPEC",
        help="A YAML file, or a shipped spec's name.",
        autocompletion=completion.specs,
        callback=_spec_given,
    ),
]
DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet, xlsx, ARFF, LIBSVM or NumPy file, or one of sample:iris, "
        "sample:wine, sample:breast-cancer, sample:digits and sample:diabetes.",
        autocompletion=completion.data,
    ),
]
Multiclass = Annotated[
    str | None, typer.Option(metavar="HOW", help="one-vs-rest, one-vs-one or kesler.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_Names = list[str] | None
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of text files, if the guess is wrong: cp1250.")
]
Missing = Annotated[
    _Names, typer.Option(metavar="MARK", help="Another mark for a missing value, such as -999.")
]


@dataclass(frozen=True)
class Shared:
    """The options of every command that trains on a table."""

    target: Annotated[
        str | None,
        typer.Option(
            metavar="COL",
            help="The column to predict. Default: the last, or one called label, target or y.",
        ),
    ] = None
    drop: Annotated[_Names, typer.Option(metavar="COL", help="Leave a column out.")] = None
    keep: Annotated[
        _Names, typer.Option(metavar="COL", help="Use a column that looks like an id or date.")
    ] = None
    categorical: Annotated[
        _Names, typer.Option(metavar="COL", help="Treat a column's values as categories.")
    ] = None
    weights: Annotated[
        str | None, typer.Option(metavar="COL", help="How many times each row counts.")
    ] = None
    classes: Annotated[
        str | None, typer.Option(metavar="LIST", help="The classes in order, as in low,mid,high.")
    ] = None
    missing: Missing = None
    encoding: Encoding = None
    settings: Annotated[
        _Names,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Set a constant.",
            autocompletion=completion.constants,
        ),
    ] = None
    epochs: Annotated[int | None, typer.Option(metavar="N", help="The most epochs to run.")] = None
    order: Annotated[
        str | None, typer.Option(metavar="HOW", help="Of the rows: cyclic, shuffled or random.")
    ] = None
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", help="The rows in a mini-batch.")
    ] = None
    seed: Annotated[
        int, typer.Option(metavar="N", help="Seeds the start, the order and the folds.")
    ] = 0
    standardize: Annotated[
        bool, typer.Option("--standardize", help="Scale each feature to mean 0 and variance 1.")
    ] = False
    balanced: Annotated[
        bool, typer.Option("--balanced", help="Weight the classes equally, whatever their sizes.")
    ] = False

    @property
    def constants(self) -> dict[str, float]:
        values = {}
        for setting in self.settings or ():
            name, _, text = setting.partition("=")
            try:
                values[name.strip()] = float(text)
            except ValueError:
                raise DataError(
                    f"--set takes NAME=NUMBER, as in eta=0.1, not `{setting}`"
                ) from None
        return values

    def options(self, spec: "Spec", constants: Mapping[str, float], **more: Any) -> "Options":
        from prspec.training import Options

        more |= {"class_weight": "balanced" if self.balanced else None, "seed": self.seed}
        more |= {"order": self.order, "batch_size": self.batch_size}
        return Options(spec.constants_with(constants), self.epochs, **more)

    def choice(self, source: str, spec: "Spec") -> "Choice":
        from prspec.data.choice import Choice

        classes = next(csv.reader([self.classes or ""], skipinitialspace=True))
        return Choice(
            source,
            self.target,
            self.drop or (),
            spec.task == "regression",
            self.categorical or (),
            self.keep or (),
            self.weights,
            [label.strip() for label in classes],
            self.missing or (),
            self.encoding,
        )

    def dataset(self, source: str, spec: "Spec") -> "Dataset":
        """Read training data whole, and tell what was done to it."""
        from prspec.data import read_dataset

        table = read_dataset(**vars(self.choice(source, spec)))
        tell("note", table.notes)
        return table


def trained(spec: "Spec", rows: "Encoded", options: "Options") -> "Fitted":
    """Train under a progress bar, and tell what the user should know of it."""
    from prspec import training

    with progress_bar(spec.name) as progress:
        options = replace(options, progress=progress, feature_names=rows.encoder.feature_names)
        fitted = training.fit(spec, rows.source, options)
    tell("note", rows.encoder.notes)
    tell("warning", fitted.report.warnings)
    return fitted


def score_on_test(fitted: "Fitted", rows: "Encoded", metric: "Metric") -> float:
    tell("note (test set)", rows.notes)
    return metric.over(fitted, rows.source)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(_as_json(result), ensure_ascii=False))


def _as_json(value: Any) -> Any:
    """In built-in types, with null for the NaN and infinity that JSON lacks."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def tell(kind: str, sentences: Iterable[str]) -> None:
    for sentence in dict.fromkeys(sentences):
        print(f"{kind}: {sentence}", file=sys.stderr)


def print_table(rows: Iterable[Iterable[str]], indent: str = "") -> None:
    for line in in_columns(rows):
        print(indent + line)
