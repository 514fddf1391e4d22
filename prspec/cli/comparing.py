"""The commands that cross-validate several candidates: compare and search."""

import itertools
import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import common, completion, destinations
from prspec.errors import DataError, TrainingError
from prspec.progress import progress_bar

if TYPE_CHECKING:
    from prspec.api.experiment.comparison import Candidate
    from prspec.api.experiment.metrics import Metric
    from prspec.data import Dataset

Folds = Annotated[int, typer.Option(metavar="K", help="The number of folds.")]
_MAX_CANDIDATES = 10_000


def compare(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="SPEC... DATA",
            help="YAML files or shipped specs' names, and then the data.",
            autocompletion=completion.specs_and_data,
        ),
    ],
    shared: common.Shared,
    cv: Folds = 5,
    folds: common.FoldOrder = "shuffled",
    metric: common.MetricName = None,
    as_json: common.AsJson = False,
) -> None:
    """Cross-validate several specs on the same folds.

    --set applies to each spec that has the constant.

    \b
    prspec compare perceptron logistic softmax sample:wine --standardize
    prspec compare logistic mine.yaml visits.csv --target outcome --metric log-loss
    """
    from prspec.api.experiment import comparison
    from prspec.api.experiment.constants import name_in
    from prspec.api.experiment.metrics import METRICS, metric_name
    from prspec.language import library, load_spec

    *names, data = arguments
    if not names or data in library.shipped() or data.endswith((".yaml", ".yml")):
        raise DataError("compare takes specs and then the data: compare mse logistic sample:iris")
    specs, values = [load_spec(name) for name in names], shared.constants
    if len({spec.task == "regression" for spec in specs}) > 1:
        odd = next(spec.name for spec in specs if spec.task == "regression")
        raise DataError(f"`{odd}` is a regression, so it cannot be compared with a classifier")
    if len({spec.several_targets for spec in specs}) > 1:
        odd = next(spec.name for spec in specs if spec.several_targets)
        raise DataError(f"`{odd}` has several targets, so it cannot be compared with a spec of one")
    has = [{*spec.constants, *spec.arrays} for spec in specs]
    for name in {*map(name_in, values)}.difference(*has):
        raise DataError(f"none of these specs has a constant `{name}`")
    metric_name(*specs, asked=metric)  # before the data are read
    candidates = []
    for spec, known in zip(specs, has, strict=True):
        own = {key: value for key, value in values.items() if name_in(key) in known}
        candidates.append(comparison.Candidate(spec, shared.options(spec, own)))
    dataset = shared.dataset(data, *specs)
    _place_elements(candidates, dataset)
    chosen = _evaluated(candidates, dataset, metric, cv, folds, shared)

    if len({spec.name for spec in specs}) == len(specs):
        names = [spec.name for spec in specs]
    winner = comparison.best(candidates, METRICS[chosen])
    _tell_troubles(candidates, names)
    if as_json:
        results = [_record(c) | {"spec": name} for c, name in zip(candidates, names, strict=True)]
        common.print_json(_heading(dataset, chosen, cv) | {"results": results})
    else:
        print(_title(dataset, cv))
        _print_results(["Spec"], [[name] for name in names], candidates, winner, METRICS[chosen])
    if failed := [name for c, name in zip(candidates, names, strict=True) if c.error]:
        raise TrainingError(f"could not train {', '.join(failed)}")


def search(
    spec: common.SpecArgument,
    data: common.DataArgument,
    grid: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=VALUES",
            help="A list, as in gamma=0,1,2, or a range in steps of equal ratio: lambda=1e-4..1 "
            "goes by tens, and C=1..8:4 has four values.",
            autocompletion=completion.constants,
        ),
    ],
    shared: common.Shared,
    cv: Folds = 5,
    folds: common.FoldOrder = "shuffled",
    metric: common.MetricName = None,
    test: Annotated[
        str | None, typer.Option(metavar="DATA", help="Score the best constants on this.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Save the best, trained on all rows.")
    ] = None,
    as_json: common.AsJson = False,
) -> None:
    """Find the best constants, by cross-validating each combination.

    \b
    prspec search focal sample:wine --grid gamma=0,1,2 --grid lambda=1e-4..1
    prspec search logistic visits.csv --grid lambda=1e-6..1 --out best.prspec
    """
    from prspec.api.experiment import comparison
    from prspec.api.experiment.metrics import METRICS, metric_name
    from prspec.api.experiment.saving import saved
    from prspec.data import read_test_dataset
    from prspec.data.encoded import Encoded
    from prspec.language import load_spec

    loaded, axes, fixed = load_spec(spec), parse_grid(grid), shared.constants
    for name in axes.keys() & fixed.keys():
        raise DataError(f"`{name}` is given under both --grid and --set")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    candidates = [comparison.Candidate(loaded, shared.options(loaded, fixed | p)) for p in points]
    for_loss = metric_name(loaded, asked=metric) == "loss"
    if out:
        destinations.check_for_model(out, inputs=[spec, data, test])
    dataset = shared.dataset(data, loaded)
    _place_elements(candidates, dataset)
    held_back = (
        read_test_dataset(test, dataset, shared.encoding, for_loss=for_loss) if test else None
    )
    measure = METRICS[chosen := _evaluated(candidates, dataset, metric, cv, folds, shared)]

    winner = comparison.best(candidates, measure)
    names = [
        " ".join(f"--set {_for_a_shell(f'{k}={_exact(v)}')}" for k, v in point.items())
        for point in points
    ]
    place = next(place for place, candidate in enumerate(candidates) if candidate is winner)
    _tell_troubles(candidates, [name.replace("--set ", "") for name in names])
    for name, values in axes.items():
        if len(values) > 2 and (value := points[place][name]) in {min(values), max(values)} - {0}:
            common.tell("note", [f"The best `{name}`, {value:g}, is at an end of its grid."])
    if not as_json:
        print(_title(dataset, cv))
        cells = [[*map(_exact, point.values())] for point in points]
        _print_results(list(axes), cells, candidates, winner, measure)
        print(f"\nBest: {names[place]}")

    result = _heading(dataset, chosen, cv)
    result |= {"spec": loaded.name, "best": _record(winner)}
    if out or held_back:
        rows = Encoded.for_training(dataset, shared.standardize)
        fitted = common.trained(loaded, rows, winner.options)
        if out:
            destinations.save(out, saved(fitted, rows, winner.options))
        if held_back:
            scored = Encoded.for_scoring(held_back, rows.encoder)
            result["test_score"] = common.score_on_test(fitted, scored, measure)
    if as_json:
        common.print_json(result | {"results": [*map(_record, candidates)]})
    elif held_back:
        print(f"Test {measure.title}: {measure.show(result['test_score'])}")


def _evaluated(
    candidates: list["Candidate"],
    dataset: "Dataset",
    asked: str | None,
    count: int,
    order: str,
    shared: common.Shared,
) -> str:
    """Cross-validate, and return the metric's name."""
    from prspec.api.experiment import comparison
    from prspec.api.experiment.metrics import METRICS

    name = common.ranking_metric([candidate.spec for candidate in candidates], asked, dataset)
    if name == "loss" and comparison.losses_differ(candidates):
        common.tell("warning", ["The candidates' losses differ, so the least may not be the best."])

    def run(these: list["Candidate"], name: str) -> list["Candidate"]:
        with progress_bar(f"{len(these)} × {count} fits") as progress:
            given = dataset, METRICS[name], count, shared.standardize
            comparison.evaluate(these, *given, progress, order)
        return [candidate for candidate in these if not candidate.error]

    trained = run(candidates, name)
    by_chance = all(c.mean <= 1 / max(len(dataset.classes), 1) for c in trained)
    if name == "balanced-accuracy" and not asked and len(trained) > 1 and by_chance:
        again = [comparison.Candidate(c.spec, c.options) for c in candidates]
        if len(run(again, "auc")) == len(trained):
            advice = "--balanced may mend their decisions."
            common.tell("note", [f"No candidate beats chance by that, so AUC ranks them. {advice}"])
            candidates[:], name = again, "auc"
    return name


def _place_elements(candidates: Sequence["Candidate"], dataset: "Dataset") -> None:
    from prspec.data import Encoder

    if own := [candidate for candidate in candidates if candidate.spec.arrays]:
        encoder = Encoder.fit(dataset.features)
        for one in own:
            one.options = common.on_table(one.spec, one.options, encoder, dataset.classes)


def _for_a_shell(setting: str) -> str:
    return shlex.quote(setting) if "[" in setting else setting


def parse_grid(entries: Sequence[str]) -> dict[str, list[float]]:
    axes: dict[str, list[float]] = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.rpartition("="))
        if name in axes:
            raise DataError(f"--grid names `{name}` twice. List its values once: {name}=1,2,3")
        try:
            axes[name] = [*dict.fromkeys(v for part in text.split(",") for v in _values(part))]
        except (ValueError, OverflowError):
            raise DataError(
                f"--grid takes NAME=1,2,3, or NAME=LOW..HIGH with 0 < LOW < HIGH and an optional "
                f":COUNT from 2 to {_MAX_CANDIDATES:,}; not `{entry}`"
            ) from None
    if (count := math.prod(map(len, axes.values()))) > _MAX_CANDIDATES:
        raise DataError(f"the grid has {count:,} points, and the limit is {_MAX_CANDIDATES:,}")
    return axes


def _values(text: str) -> list[float]:
    if not (span := re.fullmatch(r"(.+?)\.\.([^.][^:]*)(?::(.+))?", text)):
        return [float(text)]
    low, high = math.log10(float(span[1])), math.log10(float(span[2]))
    count = int(span[3]) if span[3] else max(2, round(high - low) + 1)
    if not (low < high and 2 <= count <= _MAX_CANDIDATES):
        raise ValueError(text)
    # Rounded, so that the printed value is the one that was tried.
    return [float(f"{10 ** (low + (high - low) * i / (count - 1)):.6g}") for i in range(count)]


def _exact(value: float) -> str:
    return repr(value).removesuffix(".0")


def _title(dataset: "Dataset", folds: int) -> str:
    return f"Predicting `{dataset.target_name}` in {len(dataset):,} samples, with {folds} folds\n"


def _heading(dataset: "Dataset", metric: str, folds: int) -> dict[str, Any]:
    origin = dataset.features.origin
    return {
        "target": origin.target_names if origin.targets else dataset.target_name,
        "samples": len(dataset),
        "metric": metric,
        "folds": folds,
    }


def _record(candidate: "Candidate") -> dict[str, Any]:
    return {
        "constants": candidate.options.constants,
        "mean": candidate.mean,
        "std": candidate.spread,
        "scores": candidate.scores,
        "seconds": candidate.typical_seconds,
        "converged_folds": candidate.converged,
        "error": candidate.error and str(candidate.error),
    }


def _tell_troubles(candidates: Sequence["Candidate"], names: Sequence[str]) -> None:
    for candidate, name in zip(candidates, names, strict=True):
        troubles = [candidate.error] if candidate.error else candidate.warnings[:1]
        common.tell("warning", [f"{name}: {trouble}" for trouble in troubles])


def _print_results(
    titles: list[str],
    names: list[list[str]],
    candidates: Sequence["Candidate"],
    winner: "Candidate",
    metric: "Metric",
) -> None:
    rows = [[*titles, f"Mean {metric.title}", "Spread", "Converged", "Time a fit", ""]]
    for name, candidate in zip(names, candidates, strict=True):
        if candidate.error:
            rows.append([*name, "failed", "", "", "", ""])
            continue
        seconds = candidate.typical_seconds
        rows.append(
            [
                *name,
                metric.show(candidate.mean),
                f"± {metric.show(candidate.spread)}",
                f"{candidate.converged} of {len(candidate.scores)}",
                f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms",
                "best" if candidate is winner else "",
            ]
        )
    common.print_table(rows)
