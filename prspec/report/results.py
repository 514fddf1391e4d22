"""The parts of a page that tell how training went."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

from prspec import training
from prspec.api.experiment.metrics import METRICS, metric_name
from prspec.api.experiment.subject import Subject
from prspec.api.experiment.summary import about_fit, about_scores
from prspec.compiler.explain.html import Part, paragraph, table
from prspec.language import Spec, WeightedSpec
from prspec.language.kesler import kesler
from prspec.report.figures import figure, why_no_plots

if TYPE_CHECKING:
    from prspec.api.tracing import Trace

#: The most numbers in a table.
_MOST_CELLS = 1000


def specs_run(fitted: training.Fitted) -> list[Spec]:
    spec = fitted.spec
    if fitted.strategy == "kesler" and isinstance(spec, WeightedSpec):
        return [spec, kesler(spec)]
    return [spec]


def sections(
    subject: Subject,
    test: Subject | None,
    facts: Iterable[Sequence[str]] | None,
    trace: "Trace | None",
) -> list[Part]:
    no_plots, report = why_no_plots(), subject.fitted.report
    summary = [table(_facts(subject, test) if facts is None else facts)]
    summary += [paragraph(warning, "warning") for warning in report.warnings]
    summary += [paragraph(no_plots, "note")] if no_plots else _progress(subject, trace)
    parts = {
        "Training": summary,
        "Decisions" if subject.labels else "Fit": [
            *([] if no_plots else _feature_space(subject)),
            *_errors(subject, "training", plots=not no_plots),
            *(_errors(test, "test", plots=not no_plots) if test else []),
        ],
        "Learned values": [*_weights(subject, plots=not no_plots)],
    }
    return [Part(title, "\n".join(markup)) for title, markup in parts.items() if markup]


def _facts(subject: Subject, test: Subject | None) -> Iterator[Sequence[str]]:
    fitted = subject.fitted
    score = partial(METRICS[metric_name(fitted.spec)].of, fitted)
    held_back = score(test.inputs.X, test.target) if test else None
    yield from about_fit(fitted, subject.target_name, subject.labels, len(subject.target))
    yield from about_scores(fitted, score(subject.inputs.X, subject.target), held_back)


def _progress(subject: Subject, trace: "Trace | None") -> list[str]:
    from prspec import plot

    spec, history, shown = subject.fitted.spec, subject.fitted.report.history, []
    if len(history) > 1:
        rule = spec.rule if isinstance(spec, WeightedSpec) else None
        others: list[str] = [key for key in ("held_out", "errors") if key in history[0]]
        if rule and len({record["updates"] for record in history}) > 1:
            others.append("updates")
        quantities = ["criterion", *others[:1]]

        def curves(*axes: Any) -> None:
            for quantity, ax in zip(quantities, axes, strict=True):
                plot.learning_curve(subject, quantity=quantity, ax=ax)

        caption = "The learning curve."
        if rule and rule.protocol != "batch":
            caption += " J is made of the losses met during the epoch, as the weights moved."
        shown.append(figure(curves, caption, (8, 3.2), len(quantities)))
    if trace:
        shown.append(figure(lambda ax: plot.weight_space(trace, ax=ax), "The path of the weights."))
    return shown


def _feature_space(subject: Subject) -> Iterator[str]:
    from prspec import plot

    if not subject.labels:
        return
    fitted, flat = subject.fitted, len(subject.original.names) > 1
    draw, caption = plot.decision_regions, "Decision regions, with the training samples."
    few = fitted.n_classes <= 4  # the lines of more would hide the samples
    if few and training.has_densities(fitted.spec):
        draw, caption = plot.densities, "Class densities, over the decision regions."
    elif few and flat and "support" in fitted.memory:
        draw, caption = plot.margins, "Decision regions, margins and support vectors."
    elif few and flat and fitted.n_classes > 2 and training.linear_form(fitted):
        draw = plot.pairwise_boundaries
        caption = "Decision regions, with a line where each two classes tie."
    yield figure(lambda ax: draw(subject, ax=ax), caption)


def _errors(subject: Subject, which: str, *, plots: bool) -> Iterator[str]:
    if plots:
        from prspec import plot

        draw = plot.confusion if subject.labels else plot.regression
        what = "The confusion matrix" if subject.labels else "Predictions"
        side = min(7, 2.6 + 0.3 * len(subject.labels))
        room = 0.075 * min(56, max(map(len, subject.labels), default=0))  # for the names
        size = (side + 1 + room, side + 0.7 * room) if subject.labels else (7, 4.2)
        yield figure(lambda ax: draw(subject, ax=ax), f"{what} on the {which} samples.", size)
    if subject.labels and len(subject.labels) ** 2 <= _MOST_CELLS:
        names, counts = subject.confusion()
        rows = [[name, *map(str, row)] for name, row in zip(names, counts, strict=True)]
        numbers = table(rows, ["true \\ decided", *subject.labels], numeric=True)
        yield _folded(f"The {which} confusion matrix, in numbers", numbers, is_open=not plots)


def _weights(subject: Subject, *, plots: bool) -> Iterator[str]:
    if subject.fitted.weights and subject.original is not subject.inputs:
        yield paragraph("These apply to the features after scaling or other preprocessing.", "note")
    for name in subject.fitted.weights:
        values, axes = subject.as_table(name)
        drawn = plots and values.size > 8
        if drawn:
            rows = (
                max(values.shape) if values.shape[-1] <= 30 else len(values) + 4 * values.ndim - 4
            )
            size = (7.5, 1.4 + 0.2 * min(max(rows, 5), 30 if rows <= 40 else 22))
            yield figure(partial(_draw_weights, subject, name), f"The learned {name}.", size)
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


def _draw_weights(subject: Subject, name: str, ax: Any) -> None:
    from prspec import plot

    plot.weights(subject, name, ax=ax)


def _folded(summary: str, markup: str, *, is_open: bool) -> str:
    return f"<details{' open' * is_open}><summary>{escape(summary)}</summary>{markup}</details>"
