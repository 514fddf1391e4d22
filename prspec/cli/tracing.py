"""The `trace` command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import common
from prspec.errors import DataError, TrainingError

if TYPE_CHECKING:
    from prspec.api.tracing import Trace


def trace(
    spec: common.SpecArgument,
    data: common.DataArgument,
    shared: common.Shared,
    multiclass: common.Multiclass = None,
    start: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The initial weights, in declared order.")
    ] = None,
    steps: Annotated[
        int, typer.Option(metavar="N", min=0, help="The most steps to show; 0 for all.")
    ] = 1000,
    updates: Annotated[
        bool, typer.Option("--updates", help="Show only the steps that change the weights.")
    ] = False,
    digits: Annotated[
        int, typer.Option(metavar="N", min=1, max=17, help="Significant digits to show.")
    ] = 6,
    as_json: common.AsJson = False,
) -> None:
    """Show the steps of a run, one a line.

    Each has the sample, g, the correction and the weights. g and J are from before the step, and
    the weights from after it. Samples count from 1.

    \b
    prspec trace perceptron points.csv
    prspec trace relaxation points.csv --order cyclic --start 0,1,-1 --updates
    """
    from prspec.api.tracing import Recorder
    from prspec.api.tracing.table import as_text
    from prspec.data.encoded import Encoded
    from prspec.language import load_spec

    loaded = load_spec(spec)
    recorder = Recorder(loaded, steps or None, updates_only=updates)
    options = shared.options(
        loaded,
        shared.constants,
        multiclass=multiclass,
        initial_weights=None if start is None else _vector(start),
        observer=recorder.observe,
    )
    dataset = shared.dataset(data, loaded)
    rows = Encoded.for_training(dataset, shared.standardize)
    options = common.on_table(loaded, options, rows.encoder, dataset.classes)
    try:
        fitted = common.trained(loaded, rows, options)
    except TrainingError:
        if not as_json:  # the steps that led up to it are what shows the cause
            print(as_text(recorder.finish(None, dataset.classes), digits))
        raise
    result = recorder.finish(fitted, dataset.classes)
    if not all(run.complete for run in result.runs):
        common.tell("note", ["Not all steps are shown. --steps raises the limit."])
    if as_json:
        common.print_json(_plain(result))
    else:
        print(as_text(result, digits))


def _vector(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise DataError(f"--start takes numbers with commas, as in 0,1,-1, not `{text}`") from None


def _plain(result: "Trace") -> dict[str, Any]:
    fields = ("number", "epoch", "g", "criterion", "correction", "weights")
    runs = [
        {
            "name": run.name,
            "start": run.start,
            "complete": run.complete,
            "steps": [
                {"sample": None if step.sample is None else step.sample + 1}
                | {name: getattr(step, name) for name in fields}
                for step in run.steps
            ],
        }
        for run in result.runs
    ]
    return {"classes": result.labels, "runs": runs, "weights": result.weights}
