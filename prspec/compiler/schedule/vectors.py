"""A rule's arithmetic on whole vectors, as fused loops over the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sympy as sp

from prspec.compiler.ir.rule import A, Assignment, own
from prspec.compiler.ir.symbols import Index, Read, Where, arrays, indices, reads
from prspec.compiler.ir.tree import Expression, Variable, call, negation, operation
from prspec.compiler.schedule import nests
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.kernel import Kernel
from prspec.compiler.schedule.nests import Nest, NotSparse

#: Under `keep: average`, the sum of each change times the number of steps before it. The mean of
#: the weights follows from this, and a step that changes nothing need not touch it.
LAG = own("#lag")
#: A common scale of the weights stays between this and its inverse, so that no step loses digits.
_LEAST_SCALE = 1e-9
_NONZERO = Variable("nonzero", "boolean")


@dataclass(frozen=True)
class Space:
    """Some of the weights, and each vector's element for one of them."""

    loops: tuple[Index, ...]
    element: Callable[[Read], sp.Expr]


def segments(steps: Sequence[Assignment]) -> list[list[Assignment]]:
    """Runs of assignments that need one loop: each ends where a finished sum is needed."""
    runs: list[list[Assignment]] = [[]]
    for step in steps:
        totals = {earlier.target for earlier in runs[-1] if earlier.kind == "total"}
        if step.body.atoms(Read) & totals:
            runs.append([])
        runs[-1].append(step)
    return runs


def outliving(steps: Sequence[Assignment]) -> list[Read]:
    """The vectors that are assigned in one loop and read in a later one."""
    runs = segments(steps)
    return [
        step.target
        for place, run in enumerate(runs)
        for step in run
        if step.kind == "vector"
        and any(later.body.has(step.target) for rest in runs[place + 1 :] for later in rest)
    ]


class VectorWriter:
    def __init__(
        self, kernel: Kernel, spaces: Sequence[Space], stored: Sequence[Read], *, averaged: bool
    ) -> None:
        """`stored` are the vectors that the spaces know; any other lives within one iteration."""
        self._kernel = kernel
        self.spaces = spaces
        self._stored = stored
        self._averaged = averaged
        self._rates = 0

    def write(self, steps: Sequence[Assignment]) -> None:
        kernel = self._kernel
        for run in segments(steps):
            kernel.write([(step.target, step.body) for step in run if step.kind == "scalar"])
            kernel.write([(step.target, sp.S.Zero) for step in run if step.kind == "total"])
            rates: dict[sp.Expr, Read] = {}
            for space in self.spaces:
                for piece, is_weight in self.pieces(run, space):
                    self._write_piece(piece, is_weight, rates)

    def pieces(self, run: Sequence[Assignment], space: Space) -> list[tuple[Nest, list[bool]]]:
        """The run's loops over one space, each with a mark on the line that assigns the weights."""
        lines = [step for step in run if step.kind != "scalar"]
        used = {read for line in lines for read in (line.target, *line.body.atoms(Read))}
        elements = {vector: space.element(vector) for vector in self._stored if vector in used}
        content = [
            (line.target, line.target + line.body if line.kind == "total" else line.body)
            for line in lines
        ]
        if self._averaged and A in (line.target for line in lines):
            content.append((space.element(LAG), sp.S.Zero))
        nest = Nest(space.loops, sp.Tuple(*content).xreplace(elements))
        marks = [line.target == A for line in lines]
        return [(nests.ordered(piece), marks) for piece in self._kernel.pieces(nest) if lines]

    def _write_piece(self, piece: Nest, is_weight: list[bool], rates: dict[sp.Expr, Read]) -> None:
        kernel = self._kernel
        lines = [tuple(line) for line in piece.content[: len(is_weight)]]
        lag = piece.content[-1][0] if len(piece.content) > len(is_weight) else None
        stored = nests.stored_feature(piece) if kernel.sparse else None
        if stored is not None and lines[0][0].array in kernel.scales:
            self._write_scaled(piece, stored, rates)
            return
        if stored is not None and not _idle_at_zero(lines):
            raise NotSparse
        local = {target.array for target, _ in lines}
        lines = [(target, self._hoist(body, local, rates)) for target, body in lines]
        with kernel.nest(piece.loops, piece.content, stored):
            for (target, body), assigns_weight in zip(lines, is_weight, strict=True):
                if not assigns_weight:
                    kernel.write([(target, body)])
                    continue
                kernel.write([(new := kernel.read(v.new), body)])
                kernel.code.assign(v.changed, operation(v.new, "!=", kernel.element(target)), "or")
                if lag is not None:
                    late = kernel.lower(kernel.read(v.seen) * (new - target))
                    kernel.code.assign(kernel.element(lag), late, "+")
                kernel.write([(target, new)])

    def decay(self, piece: Nest) -> sp.Expr | None:
        """The one factor by which a step multiplies the weights of absent features, if not 1."""
        if len(piece.content) != 1 or nests.stored_feature(piece) is None:
            return None
        ((weight, new),) = piece.content
        idle = nests.at_zero_feature(new)
        factor = idle.diff(weight)
        is_scaling = sp.expand(idle - factor * weight) == 0 and not indices(factor)
        return factor if is_scaling and factor != 1 and new.diff(weight) == factor else None

    def _write_scaled(self, piece: Nest, stored: Index, rates: dict[sp.Expr, Read]) -> None:
        """Shrink all the weights by changing their common scale, then add the row's own terms."""
        kernel, code = self._kernel, self._kernel.code
        ((weight, new),) = piece.content
        scale, factor = kernel.scales[weight.array], self.decay(piece)
        common = kernel.element(scale)
        shrink(kernel, factor, common)
        above = operation(_LEAST_SCALE, "<", call("abs", common))
        below = operation(call("abs", common), "<", float(round(1 / _LEAST_SCALE)))
        with code.when(negation(operation(above, "and", below))):
            self.unscale(piece)
        increment = self._hoist(
            sp.factor_terms(new.xreplace({weight: sp.S.Zero})) / scale, set(), rates
        )
        rate = increment.as_independent(*(r for r in reads(increment) if r.subscripts))[0]
        with code.when(operation(kernel.lower(rate.as_coeff_Mul()[1]), "!=", 0.0)):
            if alike := indices(increment) == {stored} and len(piece.loops) == 1:
                code.assign(v.changed, operation(v.stop, ">", v.start), "or")
            with kernel.nest(piece.loops, piece.content, stored):
                if not alike:
                    code.assign(v.changed, operation(kernel.lower(increment), "!=", 0.0), "or")
                code.assign(kernel.element(weight), kernel.lower(increment), "+")

    def unscale(self, piece: Nest) -> None:
        """Multiply the common scale back into the weights."""
        kernel, weight = self._kernel, piece.content[0][0]
        scale = kernel.element(kernel.scales[weight.array])
        with kernel.nest(piece.loops, weight):
            kernel.code.assign(kernel.element(weight), scale, "*")
        kernel.code.assign(scale, 1.0)

    def _hoist(self, node: sp.Expr, local: set[str], rates: dict[sp.Expr, Read]) -> sp.Expr:
        """Compute each product's scalar factors once, before the loop, as a `rate`."""

        def is_scalar(part: sp.Expr) -> bool:
            return not indices(part) and not arrays(part) & local

        if isinstance(node, Where):
            return Where(node.args[0], *(self._hoist(b, local, rates) for b in node.args[1:]))
        if not node.args or is_scalar(node):
            return node
        if not isinstance(node, sp.Mul):
            return node.func(*(self._hoist(argument, local, rates) for argument in node.args))
        rate = sp.Mul(*filter(is_scalar, node.args))
        rest = [self._hoist(factor, local, rates) for factor in node.args if not is_scalar(factor)]
        sign = -1 if rate.as_coeff_Mul()[0] < 0 else 1
        rate *= sign
        if rate.args:
            if rate not in rates:
                self._rates += 1
                rates[rate] = Read(f"#rate{self._rates if self._rates > 1 else ''}")
                self._kernel.write([(rates[rate], rate)])
            rate = rates[rate]
        return sp.Mul(sign, rate, *rest)


def note_nonzero(kernel: Kernel, loops: Sequence[Index], weight: Read) -> None:
    """Before the steps, find out what `shrink` needs to know."""
    kernel.bindings[_NONZERO] = False
    with kernel.nest(loops, weight):
        kernel.code.assign(_NONZERO, operation(kernel.element(weight), "!=", 0.0), "or")


def shrink(kernel: Kernel, factor: sp.Expr, scale: Expression) -> None:
    """Multiply a scale by `factor`, left in `new`. That changes weights unless they are all 0."""
    moved = operation(_NONZERO, "or", operation(v.updates, ">", 0))
    kernel.code.assign(v.new, kernel.lower(factor))
    kernel.code.assign(v.changed, operation(operation(v.new, "!=", 1.0), "and", moved), "or")
    kernel.code.assign(scale, v.new, "*")


def _idle_at_zero(lines: Sequence[tuple[Read, sp.Expr]]) -> bool:
    """Whether a feature that is 0 changes no stored vector and adds nothing to a sum."""
    absent = dict.fromkeys(nests.feature_reads(sp.Tuple(*lines)), sp.S.Zero)
    lasting = [target for target, body in lines if target.subscripts or body.has(target)]
    return leaves_unchanged(lines, absent, lasting)


def leaves_unchanged(
    lines: Sequence[tuple[Read, sp.Expr]], given: dict[Read, sp.Expr], lasting: Sequence[Read]
) -> bool:
    """Whether, with the `given` values, the lines leave all of `lasting` as it was."""
    values = dict(given)
    try:
        for target, body in lines:
            values[target] = body.xreplace(values)
    except TypeError:  # a comparison with 1/0
        return False
    return all(values.get(read, read) == read for read in lasting)
