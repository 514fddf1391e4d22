"""The derivatives of a loss that reads other rows, as a list of steps on arrays of all the rows.

Formulas of one row, and of a pair, are differentiated as any program is. A scan is a linear map P
from its terms to its results, once the terms are known, so its tangent is P and its adjoint Pᵀ.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import sympy as sp

from prspec.compiler.derive.differentiate import forward, gradient_name, reverse, tangent_name
from prspec.compiler.derive.weighted import stable_program
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.program import Program, Statement, inputs_of, needed_for
from prspec.compiler.ir.symbols import Read, target_cases
from prspec.kernels.interface import Phase
from prspec.language import syntax
from prspec.language.groups import INFINITY, OTHER, Link, Linked, linked
from prspec.language.model import WeightedSpec
from prspec.language.syntax import ROW, Formula, Name, call, names_in, number


@dataclass(frozen=True)
class Step:
    """An adjoint is added to its array; anything else is stored."""

    phase: Phase
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: The link that it is a part of, by its place. Without one, it is a formula of each row.
    link: int | None = None
    #: None for a scan.
    program: Program | None = None


def base_name(name: str) -> str:
    """The value of a row that an adjoint, a tangent or another row's copy belongs to."""
    return name.lstrip("~∇").removesuffix(OTHER)


def steps_of(spec: WeightedSpec) -> list[Step]:
    """In the order in which each phase takes them."""
    parts, operations = linked(spec), list[list[Step]]()
    known = {"g", *(parts.of_row - {formula.name for formula in parts.formulas})}
    moving = {"g"}
    for place, link in enumerate(parts.links):
        program = _pair_program(spec, parts, link) if link.pair else None
        read = [link.term] if link.term else [*map(base_name, sorted(inputs_of(program or [])))]
        wanted = [
            name for name in dict.fromkeys((*link.keys, *read)) if name in parts.of_row - known
        ]
        for moves in (False, True):
            names = [
                n for n in wanted if bool(syntax.needed_for(parts.formulas, n) & moving) == moves
            ]
            if names:
                operations.append(
                    [*_derived(_row_program(spec, parts, names), names, parts, moves)]
                )
                moving.update(names if moves else ())
        known.update(wanted)
        if moves := bool(moving.intersection((*link.keys, *read))):
            moving |= {link.name, link.place}
        if program is None:
            operations.append([*_scan(link, place, parts, moves)])
        else:
            operations.append([*_derived(program, [link.name], parts, moves, place)])
    operations.append([*_derived(_row_program(spec, parts, ["loss"]), ["loss"], parts, True)])
    steps = [step for operation in operations for step in operation]
    forwards = [step for step in steps if step.phase in ("fixed", "value", "tangent")]
    backwards = [step for step in reversed(steps) if step.phase in ("slope", "curvature")]
    return _without_idle_tangents([*forwards, *backwards])


def _stable(spec: WeightedSpec, parts: Linked, formulas: list[Formula]) -> Program:
    learned = {*parts.learned, *(name + OTHER for name in parts.learned)}
    program = stable_program(spec, lower(formulas, learned), formulas)
    return [s.with_body(s.body.xreplace(target_cases(s.body, spec.task))) for s in program]


def _row_program(spec: WeightedSpec, parts: Linked, outputs: list[str]) -> Program:
    needed = syntax.needed_for(parts.formulas, *outputs)
    formulas = [formula for formula in parts.formulas if formula.name in needed]
    return needed_for(_stable(spec, parts, formulas), outputs)


def _pair_program(spec: WeightedSpec, parts: Linked, link: Link) -> Program:
    assert link.pair is not None
    nothing = number(0) if link.reducer == "sum" else call("neg", Name(INFINITY))
    body = call("where", link.condition, link.pair, nothing) if link.condition else link.pair
    needed = syntax.needed_for(parts.formulas, *names_in(body), given=parts.of_row) - parts.of_row
    formulas = [formula for formula in parts.formulas if formula.name in needed]
    return needed_for(_stable(spec, parts, [*formulas, Formula(link.name, (), body)]), [link.name])


def _derived(
    values: Program, outputs: list[str], parts: Linked, moves: bool, link: int | None = None
) -> Iterator[Step]:
    def step(phase: Phase, program: Program, results: list[str]) -> Iterator[Step]:
        results = [
            s.name for s in program if s.name in results and (s.body != 0 or s.name in outputs)
        ]
        if program := needed_for(program, results):
            inputs = sorted(n for n in inputs_of(program) if base_name(n) in parts.of_row)
            yield Step(phase, tuple(inputs), tuple(results), link, program)

    # The loss shares its exponentials with its slopes, and its own adjoint is its fixed share of J.
    is_loss = outputs == ["loss"]
    if not is_loss:
        yield from step("value" if moves else "fixed", values, outputs)
    active = [name for name in outputs if name in parts.learned or is_loss]
    variables = {name: () for name in sorted(inputs_of(values)) if base_name(name) in parts.learned}
    seeds, slopes = [*map(gradient_name, active)], [*map(gradient_name, variables)]
    term = Statement("#term", (), sp.Add(*map(sp.Mul, map(Read, seeds), map(Read, active))))
    gradient = [*values, *reverse([*values, term], term.name, variables)]
    yield from step("slope", gradient, [*slopes, "loss"] if is_loss else slopes)
    changes = [
        *gradient,
        *forward(gradient, variables | dict.fromkeys([] if is_loss else seeds, ())),
    ]
    yield from step("tangent", changes, [] if is_loss else [*map(tangent_name, active)])
    yield from step("curvature", changes, [*map(tangent_name, slopes)])


def _scan(link: Link, place: int, parts: Linked, moves: bool) -> Iterator[Step]:
    term, result = str(link.term), link.name
    yield Step("value" if moves else "fixed", (term, ROW), (result,), place)
    if result in parts.learned:
        yield Step("slope", (f"∇{result}",), (f"∇{term}",), place)
        yield Step("tangent", (f"~{term}",), (f"~{result}",), place)
        # Only in a logsumexp does P itself change.
        bends = (f"~{result}", f"~{term}") if link.reducer == "logsumexp" else ()
        yield Step("curvature", (f"~∇{result}", *bends), (f"~∇{term}",), place)


def _without_idle_tangents(steps: list[Step]) -> list[Step]:
    """If the loss is linear in a sum over pairs, that sum's own change is not needed."""
    read, kept = set[str](), []
    for step in reversed(steps):
        if step.phase != "tangent" or read.intersection(step.outputs):
            read.update(name.removesuffix(OTHER) for name in step.inputs)
            kept.append(step)
    return kept[::-1]
