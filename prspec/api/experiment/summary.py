"""The table that tells how a fit went, for a terminal or a page."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from prspec.api.experiment.metrics import Metric, is_imbalanced, metric_name, recalls
from prspec.data.source import Source
from prspec.language import WeightedSpec
from prspec.language.primal import KernelSpec
from prspec.training import Fitted
from prspec.wording import assignments, counted

Row = tuple[str, str]

_CLASSES_SHOWN, _RECALLS_SHOWN, _WEIGHTS_SHOWN = 5, 10, 12


def about_fit(fitted: Fitted, target: str, classes: Sequence[str], samples: int) -> Iterator[Row]:
    report, constants = fitted.report, assignments(fitted.constants)
    if len(classes) == 2:
        target += f": {classes[0]} (negative) and {classes[1]} (positive)"
    elif classes:
        target += f": {len(classes)} classes"
        target += f" ({', '.join(classes)})" if len(classes) <= _CLASSES_SHOWN else ""
        target += f", {fitted.strategy}" if fitted.strategy else ""
    yield "Spec", f"{fitted.spec.name} ({constants})" if constants else fitted.spec.name
    yield "Data", f"{counted(samples, 'sample')}, {counted(fitted.n_features, 'feature')}"
    yield "Target", target
    for name, array in fitted.arrays.items():
        if array.size <= _WEIGHTS_SHOWN:
            yield f"Constant {name}", "  ".join(f"{value:g}" for value in array.flat)
    yield "Converged", f"{'yes' if report.converged else 'no'}: {report.stop_reason}"
    if report.history:
        yield "Epochs", f"{len(report.history):,}, with {counted(report.updates, 'update')}"
    if not math.isnan(report.criterion):
        yield "Criterion", f"{report.criterion:.8g}"
    if isinstance(fitted.spec, KernelSpec):
        yield from _about_kernel_machine(fitted)
    # A discriminant's weights have a table of their own.
    few = sum(array.size for array in fitted.weights.values()) <= _WEIGHTS_SHOWN
    if few and not isinstance(fitted.spec, KernelSpec | WeightedSpec):
        for name, array in fitted.weights.items():
            yield f"Weight {name}", "  ".join(f"{value:.6g}" for value in array.flat)


def _about_kernel_machine(fitted: Fitted) -> Iterator[Row]:
    from prspec.training.dual import summary

    found = summary(fitted)
    yield "Support vectors", f"{found['support_vectors']:,}"
    if "margin" in found:
        yield "Least margin" if fitted.strategy else "Margin", f"{found['margin']:.6g}"
        yield "KKT residual", f"{found['kkt_residual']:.1e}"
    if not (bias := fitted.weights["bias" if "margin" in found else "w0"]).ndim:
        yield "Bias", f"{bias:.6g}"


def about_scores(
    metric: Metric, train: float, test: float | None, folds: Sequence[float] = ()
) -> Iterator[Row]:
    yield f"Training {metric.title}", metric.show(train)
    if test is not None:
        yield f"Test {metric.title}", metric.show(test)
    if folds:
        mean, spread = (metric.show(float(of(folds))) for of in (np.mean, np.std))
        yield f"{len(folds)}-fold {metric.title}", f"{mean} ± {spread}"


def about_imbalance(
    fitted: Fitted, train: Source, test: Source | None
) -> tuple[list[Row], dict[str, object]]:
    """What accuracy hides, if anything: as rows, and as a record."""
    totals, labels = train.census.totals, train.labels
    if not is_imbalanced(totals) or metric_name(fitted.spec) != "accuracy":
        return [], {}
    majority, rows, record = int(totals.argmax()), list[Row](), dict[str, object]()
    for key, title, source in (("train", "Training", train), ("test", "Test", test)):
        if source is None:
            continue
        recall, shares = recalls(fitted, source)
        record[f"{key}_baseline"] = shares[majority]
        record[f"{key}_recall"] = dict(zip(labels, recall, strict=False))
        met = np.flatnonzero(shares[:-1])
        worst = np.sort(met[np.argsort(recall[met], kind="stable")[:_RECALLS_SHOWN]])
        text = ", ".join(f"{labels[c]} {recall[c]:.2%}" for c in worst)
        baseline = f"{shares[majority]:.2%}, by always deciding {labels[majority]}"
        rows.append((f"{title} majority baseline", baseline))
        rows.append((f"{title} recall", text + " (the lowest)" * (len(met) > len(worst))))
    return rows, record
