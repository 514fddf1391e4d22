"""`--report`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from prspec.cli import destinations
from prspec.cli.common import tell
from prspec.errors import DataError

if TYPE_CHECKING:
    from prspec.api.experiment import paths
    from prspec.api.summary.table import Summary
    from prspec.api.tracing import Trace
    from prspec.data.encoded import Encoded
    from prspec.training import Fitted, Options

#: The most samples times epochs that are worth training on again, to draw the weights' path.
_RETRACED_WORK = 500_000


def check(path: Path, model: Path | None, inputs: destinations.Inputs) -> None:
    """A page replaces only a page: `--report test.csv` is a slip that would cost the data."""
    destinations.check(path, inputs)
    if model and model.resolve() == path.resolve():
        raise DataError(f"--report and --out both name {path}. Give each a file of its own.")
    if path.exists() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise DataError(
            f"{path} exists and is not an .html file, so it is left alone. "
            "--report names the file for the page, such as report.html."
        )


def write(
    path: Path,
    fitted: "Fitted",
    options: "Options",
    rows: "Encoded",
    test: "Encoded | None",
    facts: Iterable[Sequence[str]],
    table: "Summary | None",
) -> None:
    from prspec.api.inspection import ModelView
    from prspec.report import training_page

    view = ModelView.of_table(fitted, rows)
    held_back = ModelView.of_table(fitted, test) if test else None
    page = training_page(view, held_back, facts, _path_of(fitted, rows, options), table)
    _save(path, page)


def write_path(path: Path, found: "paths.Path") -> None:
    from prspec.report import path_page

    _save(path, path_page(found))


def _save(path: Path, page: str) -> None:
    from prspec.report import figures

    with destinations.text_output(path) as file:
        file.write(page)
    tell("note", filter(None, [f"Wrote the report to {path}.", figures.why_no_plots()]))


def _path_of(fitted: "Fitted", rows: "Encoded", options: "Options") -> "Trace | None":
    """For two weights, the same run once more, recorded."""
    from prspec import training
    from prspec.api.tracing import DEFAULT_STEPS, Recorder
    from prspec.language import WeightedSpec

    two = (
        isinstance(fitted.spec, WeightedSpec) and sum(w.size for w in fitted.weights.values()) == 2
    )
    if not two or rows.rows * len(fitted.report.history) > _RETRACED_WORK:
        return None
    recorder = Recorder(fitted.spec, DEFAULT_STEPS, updates_only=True)
    options = replace(options, observer=recorder.observe, progress=lambda share: None)
    return recorder.finish(training.fit(fitted.spec, rows.source, options), rows.source.labels)
