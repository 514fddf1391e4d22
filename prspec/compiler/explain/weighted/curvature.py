"""The Hessian, and the matrix forms that a linear discriminant has."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement

import sympy as sp

from prspec.compiler.explain import tree
from prspec.compiler.explain.document import Block, Equation, listing, say
from prspec.compiler.explain.weighted.gradient import LOSS, PENALTY, Gradient, N
from prspec.compiler.ir.symbols import Index, Read, Where, arrays, reads
from prspec.language.syntax import Expr, Name, Reduction, call, number


class Curvature:
    def __init__(self, gradient: Gradient) -> None:
        self._gradient, self._spec = gradient, gradient.spec
        self._notation, self._calculus = gradient.notation, gradient.calculus
        self._other = self._twin(gradient.g)
        opened = self._calculus.definitions.keys() - {"g"}
        self._scores_suffice = (
            not (self._spec.coupled or self._spec.grouped)
            and gradient.derivation.structure.link != "other"
            and gradient.has_slope
            and not self._calculus.operands("loss", opened) & gradient.derivation.weights.keys()
        )
        self._linear = self._scores_suffice and gradient.derivation.linear
        self._rows, self._diagonal = (
            tree.vector(self._notation.unused(*choices)) for choices in (("Y", "X"), ("D", "S"))
        )

    @cached_property
    def _second(self) -> sp.Expr:
        return self._calculus.derivative(LOSS, self._gradient.g, self._other)

    def _twin(self, read: Read, beside: Read | None = None) -> Read:
        """Another element of the same array."""
        scope: list[Index] = [*(beside or read).subscripts]
        for index in read.subscripts:
            scope.append(self._notation.another(index, scope))
        return Read(read.array, *scope[len(scope) - len(read.subscripts) :])

    def _whole(self, total: Expr, penalty: Expr | None, scale: sp.Expr = sp.S.One) -> Expr:
        scale = scale / N if self._spec.reduce == "mean" else scale
        total = total if scale == 1 else call("*", self._notation.tree(scale), total)
        return call("+", total, penalty) if penalty else total

    @property
    def _is_constant(self) -> bool:
        return arrays(self._second) <= self._spec.constants.keys()

    def _row(self) -> Expr:
        """The gradient of the score, which is a sample's row of Y."""
        gradient, parts = self._gradient, []
        for weight in gradient.weights:
            slope = self._calculus.derivative(gradient.g, weight)
            letter = gradient.vector_index(weight, slope)
            if weight.subscripts and not letter:
                return tree.nabla(Name("g"))
            parts.append(self._notation.shown(self._notation.tree(slope), letter))
        return parts[0] if len(parts) == 1 else call("tuple", *parts)

    def _has_no_offset(self) -> bool:
        """Whether the score is 0 when all the weights are."""
        zeros = set(self._gradient.derivation.weights)
        for name, statement in self._calculus.definitions.items():
            values = {read: sp.S.Zero for read in reads(statement.body) if read.array in zeros}
            if statement.reducer == "sum" and statement.body.xreplace(values) == 0:
                zeros.add(name)
        return "g" in zeros

    def least_squares(self) -> Iterator[Block]:
        """∇J = Yᵀ(Ya − t), if the loss is a multiple of a squared residual."""
        gradient, constants = self._gradient, self._spec.constants
        if not self._linear or gradient.g.subscripts or self._second == 0 or not self._is_constant:
            return
        scale = self._second
        target = sp.expand(gradient.g - gradient.slope / scale)
        plain = all(
            arrays(u) & {"t", "z"} and not u.has(sp.Function, Where)
            for u in sp.Add.make_args(target)
        )
        if not (plain and arrays(target) <= {"t", "z", *constants} and self._has_no_offset()):
            return
        if any(power.has(Read("t")) for power in target.atoms(sp.Pow)):
            return
        a, columns = tree.vector("a"), {name: tree.vector(name) for name in "tz"}
        residual = self._notation.tree(-target, step_from=tree.beside(self._rows, a))
        total = tree.transposed(self._rows, tree.substitute(residual, columns))
        penalty = gradient.penalty and tree.nabla(gradient.penalty)
        yield say(
            "With all the weights in {}, and a row {} of {} for each sample:",
            a,
            self._row(),
            self._rows,
        )
        yield Equation(
            tree.equals(tree.nabla(gradient.criterion), self._whole(total, penalty, scale))
        )

    def blocks(self) -> Iterator[Block]:
        gradient = self._gradient
        if self._spec.coupled or self._spec.grouped:
            yield say(
                "The criterion ties samples together, so {} is not formed sample by sample. Its "
                "products with vectors come from differentiating the equations above.",
                tree.vector("H"),
            )
            return
        of_penalty = list(self._penalty_equations())
        penalty = call("nabla2", gradient.penalty) if gradient.penalty and of_penalty else None
        hessian = tree.vector("H")
        if self._scores_suffice:
            by = gradient.g, self._other
            yield gradient.derivative_equation(Name("loss"), by, self._second)
        if self._linear and self._second == 0:
            yield say("Away from any kinks the loss is linear in the weights, so")
            yield Equation(tree.equals(hessian, penalty or number(0)))
        elif self._linear and not gradient.g.subscripts and self._is_constant:
            yield say("With a row {} of {} for each sample:", self._row(), self._rows)
            total = tree.transposed(self._rows, self._rows)
            yield Equation(tree.equals(hessian, self._whole(total, penalty, self._second)))
        elif self._linear and not gradient.g.subscripts:
            yield say(
                "With these values on the diagonal of {}, and a row {} of {} for each sample:",
                self._diagonal,
                self._row(),
                self._rows,
            )
            total = tree.transposed(self._rows, self._diagonal, self._rows)
            yield Equation(tree.equals(hessian, self._whole(total, penalty)))
        elif len(forms := self._predictors()) > 1:
            names = gradient.predictors()
            u, v = (
                Name(self._notation.unused("u", "r", "U")),
                Name(self._notation.unused("v", "s", "V")),
            )
            template = "The loss reads the weights through {}, which are linear in them."
            yield say(
                template.format(listing(len(names))) + " With {} and {} running over these:",
                *names,
                u,
                v,
            )
            yield from self._predictor_equations(forms)
            outer = tree.beside(tree.nabla(u), call("transpose", tree.nabla(v)))
            term: Expr = call("*", tree.partial(gradient.loss, u, v), outer)
            term = Reduction("sum", u.name, None, Reduction("sum", v.name, None, term))
            yield Equation(tree.equals(hessian, self._whole(tree.over_samples(term), penalty)))
        else:
            term = self._chain_rule() if self._scores_suffice else call("nabla2", gradient.loss)
            yield Equation(tree.equals(hessian, self._whole(tree.over_samples(term), penalty)))
        yield from of_penalty

    def _predictors(self) -> list[Name | None]:
        """None for one that the author did not name."""
        structure = self._gradient.derivation.structure
        formulas = [p.formula for p in structure.predictors] if structure.in_place else []
        heads = (
            Name("g", f.indices, f.axes) if f.name in ("g", "g#linear") else f.body
            for f in formulas
        )
        return [head if isinstance(head, Name) else None for head in heads]

    def _predictor_equations(self, forms: list[Name | None]) -> Iterator[Equation]:
        """Their second derivatives, if they are scalars with names and move independently."""
        names = [form.name for form in forms if form and not form.subscripts]
        shared = any(self._calculus.sources(name) & ({*names} - {name}) for name in names)
        if len(names) == len(forms) and self._gradient.has_slope and not shared:
            for by in combinations_with_replacement(map(Read, names), 2):
                second = self._calculus.derivative(LOSS, *by)
                yield self._gradient.derivative_equation(Name("loss"), by, second)

    def _chain_rule(self) -> Expr:
        """One sample's Hessian, through the scores."""
        gradient = self._gradient
        g, other = self._notation.tree(gradient.g), self._notation.tree(self._other)
        outer = tree.beside(tree.nabla(g), call("transpose", tree.nabla(other)))
        first: Expr = call("*", tree.partial(gradient.loss, g, other), outer)
        second: Expr = call("*", tree.partial(gradient.loss, g), call("nabla2", g))
        for index in self._other.subscripts:
            first = Reduction("sum", index.letter, None, first)
        total = first if self._linear else call("+", first, second)
        for index in gradient.g.subscripts:
            total = Reduction("sum", index.letter, None, total)
        return total

    def _penalty_equations(self) -> Iterator[Equation]:
        gradient = self._gradient
        for place, weight in enumerate(gradient.weights):
            used = set().union(*map(self._calculus.sources, arrays(gradient.of_penalty[weight])))
            for partner in (w for w in gradient.weights[place:] if w.array in used):
                by = (weight, self._twin(partner, weight))
                if (second := self._calculus.derivative(PENALTY, *by)) != 0:
                    yield gradient.derivative_equation(Name("penalty"), by, second)
