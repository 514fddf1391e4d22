"""The kernels of a loss that reads other rows: loops over rows, and over pairs of them."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from prspec.compiler.derive.differentiate import forward, tangent_name
from prspec.compiler.derive.groups import Step, steps_of
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir import tree
from prspec.compiler.ir.program import needed_for
from prspec.compiler.ir.tree import (
    Definition,
    Function,
    Span,
    Variable,
    group,
    operation,
    size,
)
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.kernel import Kernel
from prspec.compiler.schedule.passes import split_invariant
from prspec.language.groups import OTHER, PLACE, linked
from prspec.language.syntax import ROW

_Q = Variable("q", "integer")
_STARTS, _ENDS = Variable("starts", "integer", 1), Variable("ends", "integer", 1)
_DOES = {
    "fixed": "values that no weight changes",
    "value": "values",
    "slope": "slopes",
    "tangent": "changes along a direction",
    "curvature": "changes of the slopes along a direction",
}


def parts(derivation: Derivation) -> tuple[dict[str, Callable[[], Function | Definition]], object]:
    """The functions, and the table of the steps that call them."""
    links, table = linked(derivation.spec).links, []
    functions: dict[str, Callable[[], Function | Definition]] = {}
    for step in steps_of(derivation.spec):
        inputs, outputs, name = step.inputs, step.outputs, None
        if step.link is not None and step.program and links[step.link].reducer == "max":
            inputs = tuple(dict.fromkeys((*inputs, ROW + OTHER, PLACE + OTHER)))
            outputs += (links[step.link].place,)
        if step.program:
            name = f"{'row' if step.link is None else 'pair'}_{step.phase}_{len(functions) + 1}"
            make = _over_rows if step.link is None else _over_pairs
            functions[name] = partial(
                make, derivation, name, replace(step, inputs=inputs, outputs=outputs)
            )
        table.append((step.phase, step.link, len(functions) - 1 if name else None, inputs, outputs))
    doc = "The kernels that GROUP_STEPS calls, in the order in which it counts them."
    whole = Definition("groups", doc, group(*map(tree.Reference, functions)))
    return {**functions, "groups": lambda: whole}, tuple(table)


def _arrays(kernel: Kernel, names: tuple[str, ...], role: str) -> dict[str, Variable]:
    return {name: kernel.variable(f"{name}#{role}", 1) for name in names}


def _start(
    derivation: Derivation, step: Step
) -> tuple[Kernel, dict[str, Variable], dict[str, Variable]]:
    kernel = Kernel(derivation)
    kernel.columns = {}
    return kernel, _arrays(kernel, step.inputs, "in"), _arrays(kernel, step.outputs, "out")


def _finish(
    kernel: Kernel, name: str, doc: str, *arrays: dict[str, Variable] | Variable
) -> Function:
    names = iter(("inputs", "outputs"))
    parameters = (
        tree.Group(tuple(a.values()), next(names)) if isinstance(a, dict) else a for a in arrays
    )
    return kernel.finish(name, (*parameters, v.constants, v.sizes), doc)


def _over_rows(derivation: Derivation, name: str, step: Step) -> Function:
    kernel, inputs, outputs = _start(derivation, step)
    with kernel.code.loop(v.row, size(outputs[step.outputs[0]])):
        for value, array in inputs.items():
            kernel.code.assign(kernel.variable(value), array[v.row])
        kernel.compute(kernel.prepare(step.program or []))
        kernel.code.paragraph()
        for value, array in outputs.items():
            kernel.code.assign(array[v.row], kernel.variable(value))
    return _finish(kernel, name, f"For each row: {_DOES[step.phase]}.", inputs, outputs)


def _over_pairs(derivation: Derivation, name: str, step: Step) -> Function:
    kernel, inputs, outputs = _start(derivation, step)
    code, link = kernel.code, step.link
    sums = {
        value: kernel.variable(f"{value}#total") for value in outputs if not value.endswith(OTHER)
    }
    largest = link is not None and linked(derivation.spec).links[link].reducer == "max"
    first_row = Variable("first_row")
    with code.loop(v.row, size(_STARTS)):
        for value in (value for value in inputs if not value.endswith(OTHER)):
            code.assign(kernel.variable(value), inputs[value][v.row])
        for total, empty in zip(
            sums.values(), (-math.inf, -1.0) if largest else itertools.repeat(0.0), strict=False
        ):
            code.assign(total, empty)
        code.let(first_row, 0.0)
        # Slices start at 0, so that the compiler need not allow for negative positions.
        ranges = {}
        for value, array in (inputs | outputs).items():
            if value.endswith(OTHER):
                ranges[value] = kernel.variable(f"{value}#range", 1)
                code.assign(ranges[value], array[Span(_STARTS[v.row], _ENDS[v.row])])
        with code.loop(_Q, _ENDS[v.row] - _STARTS[v.row]):
            for value in (value for value in inputs if value in ranges):
                code.assign(kernel.variable(value), ranges[value][_Q])
            kernel.compute(kernel.prepare(step.program or []))
            code.paragraph()
            if largest:
                term, row, best = (
                    kernel.variable(step.outputs[0]),
                    kernel.variable(ROW + OTHER),
                    sums[step.outputs[0]],
                )
                tie = operation(operation(term, "==", best), "and", operation(row, "<", first_row))
                with code.when(operation(operation(term, ">", best), "or", tie)):
                    code.assign(
                        group(*sums.values(), first_row),
                        group(term, kernel.variable(PLACE + OTHER), row),
                    )
            for value in () if largest else outputs:
                code.assign(sums.get(value) or ranges[value][_Q], kernel.variable(value), "+")
        for value, total in sums.items():
            code.assign(outputs[value][v.row], total)
    doc = f"For each row, over the rows q from its start to its end: {_DOES[step.phase]}."
    return _finish(kernel, name, doc, inputs, outputs, _STARTS, _ENDS)


def score_changes(derivation: Derivation) -> Function:
    kernel, half = Kernel(derivation, blocked=True), operation(size(v.weights), "//", 2)
    kernel.view(v.weights[Span(None, half)])
    kernel.view(v.weights[Span(half, None)], "~")
    program = needed_for(derivation.values, ["g"])
    program = needed_for([*program, *forward(program, kernel.weights)], [tangent_name("g")])
    varying = split_invariant(kernel, program)
    with kernel.samples():
        kernel.compute(varying)
        kernel.output(v.out, program[-1])
    kernel.code.add(tree.Return(tree.Constant(0.0)))
    parameters = kernel.X, v.target, v.rows, v.weights, v.constants, v.sizes, v.out
    doc = "Write the change of g along a direction, which follows the weights in `weights`."
    return kernel.finish("score_changes", parameters, doc)
