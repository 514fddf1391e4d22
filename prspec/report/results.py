"""The parts of a page that tell how training went."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from prspec import training
from prspec.api.experiment.metrics import METRICS, metric_name
from prspec.api.experiment.summary import about_fit, about_imbalance, about_scores
from prspec.api.inspection import ModelView
from prspec.api.summary.table import MOST_SHOWN, Summary
from prspec.compiler.explain.html import Part, paragraph, table
from prspec.data.source import InMemory
from prspec.language import Spec, WeightedSpec
from prspec.language.dual import DualSpec
from prspec.language.filters import filters_of
from prspec.language.kesler import kesler
from prspec.report.figures import figure, why_no_plots

if TYPE_CHECKING:
    from prspec.api.tracing import Trace

#: The most numbers in a table.
_MOST_CELLS = 1000
_MOST_CURVES = 16


def specs_run(fitted: training.Fitted) -> list[Spec]:
    spec = fitted.spec
    if fitted.strategy == "kesler" and isinstance(spec, WeightedSpec):
        return [spec, kesler(spec)]
    return [spec]


def sections(
    view: ModelView,
    test: ModelView | None,
    facts: Iterable[Sequence[str]] | None,
    trace: "Trace | None",
    coefficients: Summary | None,
) -> list[Part]:
    no_plots, report = why_no_plots(), view.fitted.report
    summary = [table(_facts(view, test) if facts is None else facts)]
    summary += [paragraph(warning, "warning") for warning in report.warnings]
    summary += [paragraph(no_plots, "note")] if no_plots else _progress(view, trace)
    parts = {
        "Training": summary,
        "Fit" if view.fitted.spec.task == "regression" else "Decisions": [
            *([] if no_plots else _feature_space(view)),
            *_errors(view, "training", plots=not no_plots),
            *(_errors(test, "test", plots=not no_plots) if test else []),
            *([] if no_plots else _curves(test or view, "test" if test else "training")),
        ]
        # Scores that only compare rows make no decisions or values to hold against the targets.
        if metric_name(view.fitted.spec) != "loss"
        else [],
        "Coefficients": [*_coefficients(coefficients, plots=not no_plots)] if coefficients else [],
        "Learned values": [*_weights(view, plots=not no_plots)],
    }
    return [Part(title, "\n".join(markup)) for title, markup in parts.items() if markup]


def _facts(view: ModelView, test: ModelView | None) -> Iterator[Sequence[str]]:
    fitted = view.fitted
    metric, train = METRICS[metric_name(fitted.spec)], InMemory(view.batch, view.labels)
    held_back = InMemory(test.batch) if test else None
    on_test = metric.over(fitted, held_back) if held_back else None
    yield from about_fit(fitted, view.target_name, view.labels, len(view.target))
    yield from about_scores(metric, metric.over(fitted, train), on_test)
    if view.labels and view.target.min() >= 0:
        yield from about_imbalance(fitted, train, held_back)[0]


def _progress(view: ModelView, trace: "Trace | None") -> list[str]:
    from prspec import plot

    spec, history, shown = view.fitted.spec, view.fitted.report.history, []
    if len(history) > 1:
        rule = spec.rule if isinstance(spec, WeightedSpec) else None
        others: list[str] = [key for key in ("held_out", "errors") if key in history[0]]
        if rule and len({record["updates"] for record in history}) > 1:
            others.append("updates")
        quantities = ["criterion", *others[:1]]

        def curves(*axes: Any) -> None:
            for quantity, ax in zip(quantities, axes, strict=True):
                plot.learning_curve(view, quantity=quantity, ax=ax)

        caption = "The learning curve."
        if rule and rule.protocol != "batch":
            caption += " J is made of the losses met during the epoch, as the weights moved."
        shown.append(figure(curves, caption, (8, 3.2), len(quantities)))
    if trace:
        shown.append(figure(lambda ax: plot.weight_space(trace, ax=ax), "The path of the weights."))
    return shown


def _has_support(view: ModelView) -> bool:
    is_dual = isinstance(view.fitted.spec, DualSpec)
    return is_dual or view.are_support_vectors(np.arange(0)) is not None


def _feature_space(view: ModelView) -> Iterator[str]:
    from prspec import plot

    if not view.labels:
        return
    fitted, flat = view.fitted, len(view.original.names) > 1
    draw, caption = plot.decision_regions, "Decision regions, with the training samples."
    few = fitted.n_classes <= 4  # the lines of more would hide the samples
    if few and training.has_densities(fitted.spec):
        draw, caption = plot.densities, "Class densities, over the decision regions."
    elif few and flat and fitted.spec.task == "binary" and _has_support(view):
        draw, caption = plot.margins, "Decision regions, margins and support vectors."
    elif few and flat and fitted.n_classes > 2 and training.linear_form(fitted):
        draw = plot.pairwise_boundaries
        caption = "Decision regions, with a line where each two classes tie."
    yield figure(lambda ax: draw(view, ax=ax), caption)


def _errors(view: ModelView, which: str, *, plots: bool) -> Iterator[str]:
    if view.fitted.spec.task == "multilabel":
        cases = [(2 * view.target + view.decided == case).sum(axis=0) for case in (3, 2, 1, 0)]
        rows = [[name, *(str(n[c]) for n in cases)] for c, name in enumerate(view.targets)]
        header = ["label", "true positives", "false negatives", "false positives", "true negatives"]
        numbers = table(rows, header, numeric=True)
        yield _folded(f"Each label on the {which} samples", numbers, is_open=True)
    elif plots:
        from prspec import plot

        draw = plot.confusion if view.labels else plot.regression
        what = "The confusion matrix" if view.labels else "Predictions"
        side = min(7, 2.6 + 0.3 * len(view.labels))
        room = 0.075 * min(56, max(map(len, view.labels), default=0))  # for the names
        size = (side + 1 + room, side + 0.7 * room) if view.labels else (7, 4.2)
        yield figure(lambda ax: draw(view, ax=ax), f"{what} on the {which} samples.", size)
    if view.labels and len(view.labels) ** 2 <= _MOST_CELLS:
        names, counts = view.confusion()
        rows = [[name, *map(str, row)] for name, row in zip(names, counts, strict=True)]
        numbers = table(rows, ["true \\ decided", *view.labels], numeric=True)
        yield _folded(f"The {which} confusion matrix, in numbers", numbers, is_open=not plots)


def _curves(view: ModelView, which: str) -> Iterator[str]:
    from prspec import plot

    if not 0 < max(view.fitted.n_classes, view.fitted.n_targets) <= _MOST_CURVES:
        return
    if view.fitted.spec.task == "regression":
        return
    drawn = {"The ROC curve": plot.roc, "Precision and recall": plot.precision_recall}
    drawn |= (
        {"Calibration": plot.calibration} if training.has_probabilities(view.fitted.spec) else {}
    )
    for what, draw in drawn.items():
        caption = f"{what} on the {which} samples."
        yield figure(lambda ax, draw=draw: draw(view, ax=ax), caption, (6.4, 3.9))


def _coefficients(found: Summary, *, plots: bool) -> Iterator[str]:
    header, *rows = found.rows()
    if plots and np.isfinite(found.errors).any():
        from prspec import plot

        size = (7.5, 1.2 + 0.22 * min(max(len(rows), 5), 30))
        caption = "The coefficients, with their 95% intervals."
        yield figure(lambda ax: plot.coefficients(found, ax=ax), caption, size)
    yield _folded("In numbers", table(rows, header, numeric=True), is_open=len(rows) <= MOST_SHOWN)
    yield from (paragraph(note, "note") for note in found.footnotes)


def _weights(view: ModelView, *, plots: bool) -> Iterator[str]:
    if view.fitted.weights and view.original is not view.inputs:
        yield paragraph("These apply to the features after scaling or other preprocessing.", "note")
    for name in view.fitted.weights:
        values, axes = view.as_table(name)
        drawn = plots and values.size > 8
        if drawn:
            yield _weights_figure(view, name, values.shape)
        if values.size <= _MOST_CELLS:
            grid = values.reshape(len(values), -1)
            header = [f"{name}, by {axes[0][0]}", *(axes[1][1] if values.ndim == 2 else ["value"])]
            cells = [
                [n, *(f"{v:.6g}" for v in row)] for n, row in zip(axes[0][1], grid, strict=True)
            ]
            numbers = table(cells, header if axes[0][0] else (), numeric=True)
            yield _folded(f"{name}, in numbers", numbers, is_open=False) if drawn else numbers
        elif not drawn:
            yield paragraph(f"{name} has {values.size:,} values, too many to list.", "note")


def _weights_figure(view: ModelView, name: str, shape: tuple[int, ...]) -> str:
    from prspec import plot

    if name in filters_of(view.fitted.spec):
        flat = view.fitted.weights[name].ndim == 3
        caption, size = f"The learned filters {name}.", (7.5, 1.8 if flat else 4.2)
        return figure(lambda ax: plot.filters(view, name, ax=ax), caption, size)
    rows = max(shape) if shape[-1] <= 30 else shape[0] + 4 * len(shape) - 4
    size = (7.5, 1.4 + 0.2 * min(max(rows, 5), 30 if rows <= 40 else 22))
    return figure(lambda ax: plot.weights(view, name, ax=ax), f"The learned {name}.", size)


def _folded(summary: str, markup: str, *, is_open: bool) -> str:
    tag = "details open" if is_open else "details"
    return f"<{tag}><summary>{escape(summary)}</summary>{markup}</details>"
