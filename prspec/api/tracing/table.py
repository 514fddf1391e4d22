"""A trace, which shows itself as a table in a terminal or a notebook."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from prspec.api.tracing.records import Step, Trajectory
from prspec.kernels.shapes import Shapes
from prspec.language.syntax import Name, unparse
from prspec.training import Fitted
from prspec.wording import in_columns

#: The most numbers in one cell, and the most rows in a notebook.
_WIDEST, _NOTEBOOK_ROWS = 12, 200


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """A sequence of the recorded steps, run after run. It prints as a table."""

    #: One, or one for each binary subproblem.
    runs: list[Trajectory]
    labels: list[str]
    #: None if training failed.
    fitted: Fitted | None

    @property
    def steps(self) -> list[Step]:
        return [step for run in self.runs for step in run.steps]

    @property
    def weights(self) -> dict[str, Any]:
        """What training returned, like an estimator's `weights_`."""
        return self.fitted.weights if self.fitted else {}

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return sum(len(run.steps) for run in self.runs)

    def __getitem__(self, place: Any) -> Any:
        return (self.runs[0].steps if len(self.runs) == 1 else self.steps)[place]

    def __str__(self) -> str:
        return as_text(self)

    def __repr__(self) -> str:
        return f"<trace of {self.runs[0].problem.spec.name}: {len(self):,} steps>"

    def _repr_html_(self) -> str:
        return as_html(self)


@dataclass(frozen=True)
class _Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def weight_names(shapes: Shapes, most: int) -> list[str]:
    """The first names in the vector of weights, as a spec would write them."""
    names: list[str] = []
    for weight in shapes.spec.weights:
        for position in np.ndindex(shapes.shape(weight)):
            if len(names) == most:
                return names
            names.append(unparse(Name(weight.name, position)))
    return names


def _numbers(values: Any, digits: int) -> str:
    flat = np.ravel(values)
    shown = [f"{value + 0.0:.{digits}g}" for value in flat[:_WIDEST]]
    if np.ndim(values) == 0:
        return shown[0]
    return _bracketed(shown, len(flat))


def _bracketed(first: list[str], count: int) -> str:
    return f"({', '.join(first)}{', …' if count > len(first) else ''})"


def _about_sample(run: Trajectory, step: Step, labels: list[str], digits: int) -> dict[str, str]:
    spec, samples = run.problem.spec, run.problem.samples
    if spec.rule is None or spec.rule.protocol == "batch":
        return {}
    if not spec.rule.per_sample:
        return {"samples": _numbers(samples.rows_of_X(step.samples) + 1, 12)}
    assert step.sample is not None
    x, target = samples.X[step.sample : step.sample + 1], samples.target[step.sample]
    cells = {"sample": str(step.sample + 1)}
    if x.shape[1] <= _WIDEST // 2:
        cells["x"] = _numbers(x.toarray() if samples.sparse else x, digits)
    if spec.task == "regression":
        return cells | {"t": _numbers(target, digits)}
    if spec.task == "multilabel":
        return cells | {"z": _numbers(target, digits)}
    if spec.task == "binary" and samples.rivals == 1:
        return cells | {"z": f"{target:+g}"}
    cells["class"] = labels[int(target)]
    if samples.rivals > 1:
        rival = int(step.samples[0]) % samples.rivals
        cells["rival"] = labels[rival + (rival >= int(target))]
    return cells


def _cells(run: Trajectory, step: Step, labels: list[str], digits: int) -> dict[str, str]:
    rule = run.problem.spec.rule
    cells = {"step": str(step.number)}
    if rule and rule.protocol != "batch":
        cells["epoch"] = str(step.epoch)
    cells |= _about_sample(run, step, labels, digits)
    if rule and rule.per_sample:
        cells["g"] = _numbers(step.g, digits)
    else:
        if step.g is not None and np.size(run.steps[0].g) <= _WIDEST:
            cells["g"] = _numbers(step.g, digits)
        cells["J"] = _numbers(step.criterion, digits)
    change = _numbers(step.correction, digits) if step.correction.any() else "none"
    return cells | {"correction": change, "weights": _numbers(step.weights, digits)}


def _notes(run: Trajectory, shown: int, digits: int) -> Iterator[str]:
    if not run.complete or shown < len(run.steps):
        yield f"The run goes on after these {shown:,} steps."
    if run.end is not None:
        rule, why = run.problem.spec.rule, ""
        if run.complete and not np.array_equal(run.end, run.path[-1]):
            why = f" (keep: {rule.keep})" if rule and rule.keep != "last" else ""
        yield f"Final weights{why}: {_numbers(run.end, digits)}"


def _table(run: Trajectory, labels: list[str], digits: int, most: int | None) -> _Table:
    rows = [_cells(run, step, labels, digits) for step in run.steps[:most]]
    header = list(rows[0]) if rows else ["step", "weights"]
    start = {"step": "0", "weights": _numbers(run.start, digits)}
    names = _bracketed(weight_names(run.problem.shapes, _WIDEST), len(run.start))
    sides = run.name
    if not sides and run.problem.spec.task == "binary" and len(labels) == 2:
        sides = f"{labels[1]} against {labels[0]}"
    title = f"{sides} (z = +1 for the first); weights {names}" if sides else f"weights {names}"
    cells = [[row.get(name, "") for name in header] for row in (start, *rows)]
    return _Table(title, header, cells, list(_notes(run, len(rows), digits)))


def _ending(trace: Trace) -> list[str]:
    if trace.fitted is None:
        return []
    report = trace.fitted.report
    return [f"{'Converged' if report.converged else 'Not converged'}: {report.stop_reason}."]


def as_text(trace: Trace, digits: int = 6) -> str:
    blocks = []
    for run in trace.runs:
        table = _table(run, trace.labels, digits, None)
        lines = in_columns([table.header, *table.rows])
        blocks.append("\n".join([table.title, "", *lines, "", *table.notes]))
    return "\n".join(["\n\n".join(blocks), *_ending(trace)])


def as_html(trace: Trace) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    # These classes keep a notebook from typesetting a label that has dollars in it.
    parts = ['<div class="tex2jax_ignore mathjax_ignore">']
    for run in trace.runs:
        table = _table(run, trace.labels, 6, _NOTEBOOK_ROWS)
        parts += [f"<p>{escape(table.title)}</p><table><thead>{row('th', table.header)}</thead>"]
        parts += ["<tbody>", *(row("td", cells) for cells in table.rows), "</tbody></table>"]
        parts += [f"<p>{escape(note)}</p>" for note in table.notes]
    return "\n".join([*parts, *(f"<p>{escape(line)}</p>" for line in _ending(trace)), "</div>"])
