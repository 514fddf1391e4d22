"""One self-contained page about a spec, before or after training."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prspec.compiler.explain import html, write
from prspec.compiler.stages import explain
from prspec.errors import DataError
from prspec.files import write_result
from prspec.language import Spec
from prspec.language.model import Value

if TYPE_CHECKING:
    from prspec.api.experiment import paths
    from prspec.api.inspection import ModelView
    from prspec.api.summary.table import Summary
    from prspec.api.tracing import Trace


def derivation(spec: Spec, format: str) -> str:
    """As a page, it also has the loss's shape, the checks and the code. Nothing is compiled."""
    if format == "html":
        return _page(spec, spec.constants, [], [spec])
    return write(explain(spec), format)


def training_page(
    view: "ModelView",
    test: "ModelView | None" = None,
    facts: Iterable[Sequence[str]] | None = None,
    trace: "Trace | None" = None,
    coefficients: "Summary | None" = None,
) -> str:
    """The derivation's page, under the results. `facts` replace the rows of the summary."""
    from prspec.report import results

    fitted = view.fitted
    sections = results.sections(view, test, facts, trace, coefficients)
    return _page(
        fitted.spec, {**fitted.constants, **fitted.arrays}, sections, results.specs_run(fitted)
    )


def path_page(path: "paths.Path") -> str:
    """The derivation's page, under a path."""
    from prspec.report import results
    from prspec.report.paths import section

    fitted = path.chosen or path.fits[-1]
    constants: dict[str, Value] = {**fitted.constants, **fitted.arrays}
    return _page(fitted.spec, constants, [section(path)], results.specs_run(fitted))


def save_report(
    model: Any,
    X: Any,
    y: Any,
    path: str | Path,
    *,
    sample_weight: Any = None,
    columns: Any = None,
    groups: Any = None,
    test: Any = None,
) -> None:
    """Write the page about a fitted model and its training samples.

    `test` is a pair (X, y), followed by its columns and its groups if the spec needs them.
    """
    from prspec.api.inspection import ModelView
    from prspec.api.summary.estimators import findings_of
    from prspec.training.inputs import group_numbers

    if test is not None and not (isinstance(test, tuple | list) and len(test) in (2, 3, 4)):
        raise DataError("`test` must be a pair, as in test=(X_test, y_test)")

    def view(X: Any, y: Any, columns: Any = None, groups: Any = None) -> ModelView:
        own = ModelView.of(model, X, y, columns, for_loss=True)
        return own if groups is None else replace(own, group=group_numbers(groups, len(own.target)))

    own, table = view(X, y, columns, groups).weighted(sample_weight), None
    with suppress(DataError):  # the rest of the page needs no column that only the loss reads
        table = findings_of(model, X, y, sample_weight, columns, groups).if_possible()
    page = training_page(own, None if test is None else view(*test), coefficients=table)
    write_result(path, page.encode())


def _page(
    spec: Spec, constants: Mapping[str, Value], first: list[html.Part], run: list[Spec]
) -> str:
    from prspec.report import compiled, figures

    parts = list(first)
    for section in explain(spec).sections:
        shape = figures.loss_shape(spec, constants) if section.title == "Criterion" else ""
        parts.append(html.Part(section.title, html.blocks_html(section) + shape))
    parts += [compiled.validation(run), compiled.code(spec)]
    return html.page(spec.name, spec.description, parts, compiled.code_style())
