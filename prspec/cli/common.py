"""Arguments and output that several commands share."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import completion
from prspec.errors import DataError
from prspec.progress import progress_bar
from prspec.wording import in_columns, quoted

if TYPE_CHECKING:
    from prspec.api.experiment.metrics import Metric
    from prspec.data import Dataset, Encoder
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
MetricName = Annotated[
    str | None,
    typer.Option(
        "--metric",
        metavar="NAME",
        help="accuracy, balanced-accuracy, auc, average-precision, f1 or log-loss; for regression, "
        "rmse or mae; for several labels, also label-accuracy; or loss, the spec's own.",
    ),
]
FoldOrder = Annotated[
    str,
    typer.Option(
        "--folds", metavar="HOW", help="shuffled, or time: each fold follows its training rows."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_Names = list[str] | None
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of text files, if the guess is wrong: cp1250.")
]
Missing = Annotated[
    _Names, typer.Option(metavar="MARK", help="Another mark for a missing value, such as -999.")
]
Columns = Annotated[
    _Names,
    typer.Option(
        "--column",
        metavar="NAME=COL",
        help="Where one of the spec's columns is: exposure=Holders, teacher=a,b,c or "
        "event=status==2. Default: the column of that name.",
    ),
]


@dataclass(frozen=True)
class Shared:
    """The options of every command that trains on a table."""

    target: Annotated[
        _Names,
        typer.Option(
            metavar="COL",
            help="The column to predict; repeat it for several. Default: the last, or one called "
            "label, target or y.",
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
    columns: Columns = None
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Rows with the same value here stay together.")
    ] = None
    complete: Annotated[
        bool, typer.Option("--complete", help="Leave out the rows that have a missing value.")
    ] = False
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
            help="Set a constant: eta=0.1, prior=0.9,0.1 or 'factor[age]=0'.",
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
    precision: Annotated[
        str | None, typer.Option(metavar="TYPE", help="float32, for rules and prediction.")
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
    def constants(self) -> dict[str, object]:
        values: dict[str, object] = {}
        for setting in self.settings or ():
            name, _, text = setting.rpartition("=")
            try:
                rows = [[*map(float, row.split(","))] for row in text.split(";")]
            except ValueError:
                name = ""
            if not name:
                raise DataError(
                    "--set takes NAME=NUMBER, as in eta=0.1, or for an array NAME=1,2,3 or "
                    f"'NAME=1,2;3,4', not `{setting}`"
                )
            values[name.strip()] = rows if rows[1:] else rows[0] if rows[0][1:] else rows[0][0]
        return values

    def options(self, spec: "Spec", constants: Mapping[str, object], **more: Any) -> "Options":
        from prspec.api.experiment.constants import checked
        from prspec.training import Options

        more |= {"class_weight": "balanced" if self.balanced else None, "seed": self.seed}
        more |= {"order": self.order, "batch_size": self.batch_size, "precision": self.precision}
        return Options(checked(spec, constants), self.epochs, **more)

    def choice(self, source: str, *specs: "Spec") -> "Choice":
        """The specs have the same kind of target."""
        from prspec.data.bindings import wanted_by
        from prspec.data.choice import Choice

        classes = next(csv.reader([self.classes or ""], skipinitialspace=True))
        spec, targets = specs[0], self.target or []
        if spec.several_targets and not targets:
            raise DataError(f"`{spec.name}` has several targets. Name each with --target.")
        if len({*targets}) > 1 and not spec.several_targets:
            raise DataError(
                f"`{spec.name}` takes one target, and --target names {len(targets)}. For several, "
                "use a `multilabel` spec, or a regression with `g[c]`."
            )
        return Choice(
            source,
            targets[0] if targets else None,
            self.drop or (),
            spec.task == "regression",
            self.categorical or (),
            self.keep or (),
            self.weights,
            [label.strip() for label in classes],
            self.missing or (),
            self.encoding,
            targets if spec.several_targets else (),
            wanted_by(specs, self.columns or ()),
            self.group,
            self.complete,
        )

    def dataset(self, source: str, *specs: "Spec") -> "Dataset":
        """Read training data whole, and tell what was done to it."""
        from prspec.data.dataset import dataset_of

        table = dataset_of(self.choice(source, *specs))
        tell("note", table.notes)
        self.check_order(table.classes, *specs)
        return table

    def check_order(self, classes: Sequence[str], *specs: "Spec") -> None:
        from prspec.api.order import check_unstated_order

        for spec in () if self.classes else specs:
            remedy = "List them in their order with --classes, as in --classes low,mid,high."
            tell("warning", check_unstated_order(spec, classes, remedy))


def on_table(
    spec: "Spec", options: "Options", encoder: "Encoder", classes: Sequence[str]
) -> "Options":
    """With the elements that `--set` names by a feature or a class in their arrays."""
    from prspec.api.experiment.constants import placed

    return replace(options, constants=placed(spec, options.constants, encoder, classes))


def trained(spec: "Spec", rows: "Encoded", options: "Options") -> "Fitted":
    """Train under a progress bar, and tell what the user should know of it."""
    from prspec import training

    with progress_bar(spec.name) as progress:
        options = replace(options, progress=progress, feature_names=rows.encoder.feature_names)
        fitted = training.fit(spec, rows.source, options)
    tell("note", rows.encoder.notes)
    tell("warning", fitted.report.warnings)
    return fitted


def ranking_metric(specs: Sequence["Spec"], asked: str | None, table: "Dataset") -> str:
    """The metric by which candidates are ranked. By default it must not reward the majority."""
    import numpy as np

    from prspec.api.experiment.metrics import is_imbalanced, metric_name

    name = metric_name(*specs, asked=asked)
    if asked or name != "accuracy":
        return name
    if not is_imbalanced(totals := np.bincount(table.codes, table.weight).astype(float)):
        return name
    note = (
        f"The classes are imbalanced: always deciding {quoted(table.classes[totals.argmax()])} is "
        f"right for {totals.max() / totals.sum():.1%}. So the metric is balanced accuracy, "
        "unless --metric names another."
    )
    tell("note", [note])
    return "balanced-accuracy"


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
