"""The gradient of a spec with weights: by the slope in `g`, or by a recursion of deltas."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import sympy as sp

from prspec.compiler.derive.cases import branches, times
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.explain import algebra, tree
from prspec.compiler.explain.calculus import SAMPLE
from prspec.compiler.explain.document import Block, Equation, listing, say
from prspec.compiler.explain.notation import Alias
from prspec.compiler.explain.tidy import size, tidy
from prspec.compiler.explain.weighted.draws import with_named_draws
from prspec.compiler.explain.weighted.nets import with_named_nets
from prspec.compiler.explain.weighted.symbols import (
    aim_of,
    authors_program,
    criterion_of,
    notation_of,
)
from prspec.compiler.ir.functions import Abs
from prspec.compiler.ir.symbols import Index, Read, Where, arrays, indices
from prspec.language import WeightedSpec
from prspec.language.parser import parse
from prspec.language.syntax import Expr, Name, Reduction, call, names_in, unparse, walk

LOSS, PENALTY, N = Read("loss"), Read("penalty"), Read("n")
_SLOPE = "∂g"
#: More formulas than this are not multiplied out, but each get a delta.
_MOST_OPENED = 6
#: A longer slope is referred to, not repeated.
_LONGEST_REPEATED = 7
#: So is a longer derivative by a weight, in the sum over the samples.
_LONGEST_SUMMED = 10


class Gradient:
    def __init__(self, spec: WeightedSpec) -> None:
        spec, self.draws = with_named_draws(spec)
        self.spec = spec
        self._named = named = with_named_nets(spec)
        self.derivation = Derivation(named, stable=False)
        self.notation = notation_of(named, authors_program(named))
        self.notation.names_shares = True
        self.calculus = self.notation.calculus
        self.weights = [Read(name, *axes) for name, axes in self.derivation.weights.items()]
        self.g = Read("g", *self.derivation.scores["g"])
        self.loss = self.notation.shown(Name("loss"))
        self.has_loss = aim_of(spec) == "loss"
        #: Whether a sample's loss is a formula of that sample alone.
        self.by_rows = self.has_loss and not spec.grouped
        has_penalty = any(formula.name == "penalty" for formula in criterion_of(spec))
        self.penalty = self.notation.shown(Name("penalty")) if has_penalty else None
        self.criterion = Name(self.notation.unused("J", "E"))
        self._layers = self._choose_layers()
        self.is_deep = self._layers != ["g"]
        #: Whether the loss is a short enough formula of the scores to be differentiated whole.
        self.has_slope = not any(formula.name in self._layers for formula in spec.criterion)
        if self.is_deep:
            self._name_deltas()
        else:
            slope = tree.partial(self.loss, Name("g"))
            self.notation.introduce(
                _SLOPE, Alias(self.notation.unused("slope"), slope, algebra.DELTA)
            )

    def definition(self) -> Expr:
        """J, in the author's formulas."""
        spec, total = self.spec, self.notation.shown(Name(aim_of(self.spec)))
        if self.has_loss:
            total = tree.over_samples(total)
            total = call("*", parse("1/n"), total) if spec.reduce == "mean" else total
        if spec.maximizes:
            total = call("-", self.penalty, total) if self.penalty else call("neg", total)
        elif self.penalty:
            total = call("+", total, self.penalty)
        return tree.equals(self.criterion, total)

    def predictors(self) -> list[Expr]:
        """The linear forms through which the loss reads the weights."""
        formulas = (predictor.formula for predictor in self.derivation.structure.predictors)
        return [
            self.notation.shown(
                self.notation.tree(self.g) if f.name in ("g", "g#linear") else f.body
            )
            for f in formulas
        ]

    def _choose_layers(self) -> list[str]:
        """The formulas that get a delta, last first. The chain rule runs through the others."""
        spec, calculus, definitions = self._named, self.calculus, self.calculus.definitions
        used = (calculus.sources("loss") - {"loss"}) & spec.learned if self.by_rows else set()
        units, helpers = (
            [formula.name for formula in block if formula.name in used]
            for block in (spec.discriminant, criterion_of(spec))
        )
        if self.derivation.structure.link == "other" and len(units + helpers) <= _MOST_OPENED:
            forms = (
                p.formula.body for p in self.derivation.structure.predictors if p.reads_features
            )
            if named := [f.name for f in forms if isinstance(f, Name) and f.name in units]:
                return named
        if len(helpers) <= _MOST_OPENED:
            plain = (definitions[name] for name in helpers)
            calculus.open([s.name for s in plain if not s.reduced and s.body.has(Where, Abs)])
            helpers = []
            if self.derivation.linear and len(units) <= _MOST_OPENED:
                return ["g"]

        def is_activation(name: str) -> bool:
            body = spec.formulas[name].body
            operands = names_in(body) & spec.learned
            mixes = any(isinstance(part, Reduction) for part in walk(body))
            is_plain = not mixes or name in calculus.shares
            return len(operands) == 1 and operands <= spec.formulas.keys() and is_plain

        return [name for name in reversed(units + helpers) if not is_activation(name)] or ["g"]

    def _name_deltas(self) -> None:
        notation, definitions = self.notation, self.calculus.definitions
        letter = notation.unused("δ", "ε", "e")
        shapes = [tuple(index.size for index in definitions[name].indices) for name in self._layers]
        # An index tells layers apart only if it stands alone, and no two have the same size.
        distinct = len(set(shapes)) == len(shapes) and max(map(len, shapes)) <= 1
        for name in self._layers:
            delta = Name(letter)
            shown = delta if distinct else tree.tagged(delta, name)
            notation.introduce(
                f"∂{name}", Alias(notation.unused(f"delta_{name}"), shown, algebra.DELTA)
            )

    def _element(self, array: str) -> Read:
        return Read(array, *self.calculus.definitions[array].indices)

    @cached_property
    def slope(self) -> sp.Expr:
        return self.calculus.derivative(LOSS, self.g)

    def _outer(self, layer: str, subscripts: tuple[Index, ...]) -> sp.Expr:
        """The loss's derivative by a layer, as later equations write it."""
        if self.is_deep:
            return -Read(f"∂{layer}", *subscripts)
        if self._repeats_slope:
            return self.calculus.derivative(LOSS, Read("g", *subscripts))
        return Read(_SLOPE, *subscripts)

    @cached_property
    def _repeats_slope(self) -> bool:
        parts = arrays(self.slope) - self.calculus.shares.keys()
        sums = any("#" in array and "g" in self.calculus.sources(array) for array in parts)
        return max(map(size, branches(self.slope))) <= _LONGEST_REPEATED and not sums

    def _by(self, variable: Read) -> sp.Expr:
        """The loss's derivative by a weight or a layer, from the layers that read it."""
        calculus, fixed = self.calculus, self._layers
        terms = [calculus.derivative(LOSS, variable, fixed=fixed)]
        for layer in fixed:
            if layer != variable.array and variable.array in self._operands[layer]:
                scope = list(variable.subscripts)
                for index in calculus.definitions[layer].indices:
                    scope.append(index.fresh(scope))
                own = tuple(scope[len(variable.subscripts) :])
                term = tidy(self._outer(layer, own) * calculus.through(layer, own, variable, fixed))
                for index in own:
                    term = calculus.total(index, term)
                terms.append(term)
        return calculus.shortest(tidy(sp.Add(*terms)))

    @cached_property
    def _operands(self) -> dict[str, set[str]]:
        opened = self.calculus.definitions.keys() - set(self._layers)
        return {layer: self.calculus.operands(layer, opened) for layer in self._layers}

    @cached_property
    def of_loss(self) -> dict[Read, sp.Expr]:
        return {weight: self._by(weight) for weight in self.weights}

    @cached_property
    def of_penalty(self) -> dict[Read, sp.Expr]:
        return {weight: self.calculus.derivative(PENALTY, weight) for weight in self.weights}

    def of_criterion(self, weight: Read, of_loss: sp.Expr | None = None) -> sp.Expr:
        total = self.calculus.total(SAMPLE, of_loss or self.of_loss[weight])
        total = times(1 / N, total) if self.spec.reduce == "mean" else total
        return total + self.of_penalty[weight]

    def _name_slope(self, of: Name, by: Read, rank: int) -> str:
        """The array that stands for a derivative in later equations."""
        notation, array = self.notation, f"∂{of.name}/∂{by.array}"
        if array not in notation.aliases:
            shown = tree.partial(notation.shown(of), notation.shown(Name(by.array)))
            name = notation.unused(f"d{of.name}_d{by.array}")
            notation.introduce(array, Alias(name, shown, rank))
        return array

    def _referred_to(self, weight: Read) -> Read | None:
        """What stands for the loss's derivative by a weight, if that is too long to repeat."""
        formula = self.of_loss[weight]
        if self.is_deep or size(formula) <= _LONGEST_SUMMED or self.vector_index(weight, formula):
            return None
        return Read(self._name_slope(Name("loss"), weight, algebra.DELTA), *weight.subscripts)

    def vector_index(self, weight: Read, formula: sp.Expr) -> str | None:
        """The index of a weight whose formula can be read as one between whole vectors."""
        if len(weight.subscripts) != 1:
            return None
        (index,) = weight.subscripts
        whole = {"x", "y", weight.array}

        def is_whole(node: sp.Expr) -> bool:
            if index not in indices(node):
                return True
            if isinstance(node, Read) and node.array.startswith("#sum"):
                inner = self.calculus.definitions[node.array]
                return (
                    inner.reduced == (SAMPLE,)
                    and inner.indices == (index,)
                    and is_whole(inner.body)
                )
            if isinstance(node, Read):
                return node.subscripts == (index,) and node.array in whole
            parts = [part for part in node.args if index in indices(part)]
            if node.is_Add:
                return len(parts) == len(node.args) and all(map(is_whole, parts))
            if isinstance(node, Where):
                branches = [branch for branch in node.args[1:] if branch != 0]
                return parts == branches and all(map(is_whole, parts))
            return bool(node.is_Mul) and len(parts) == 1 and is_whole(parts[0])

        return index.letter if index in indices(formula) and is_whole(formula) else None

    def derivative_equation(self, of: Expr, by: tuple[Read, ...], formula: sp.Expr) -> Equation:
        notation, scope = self.notation, indices(sp.Tuple(*by))
        variables = [notation.tree(read) for read in by]
        key = f"diff({', '.join(map(unparse, [of, *variables]))})"
        letter = self.vector_index(by[0], formula) if by in [(w,) for w in self.weights] else None
        shown = [notation.shown(part, letter) for part in (of, *variables)]
        alone = len(self.weights) == 1
        left = tree.nabla(shown[0], None if alone else shown[1]) if letter else tree.partial(*shown)
        return notation.equation(left, notation.tree(formula, scope), key, letter)

    def slope_equation(self) -> Equation:
        equation = self.derivative_equation(Name("loss"), (self.g,), self.slope)
        if self.is_deep or self._repeats_slope:
            return equation
        return replace(equation, name=unparse(self.notation.tree(Read(_SLOPE, *self.g.subscripts))))

    def draw_equations(self) -> list[Equation]:
        return [Equation(call("~", f.head, self.notation.shown(f.body))) for f in self.draws]

    def net_equations(self) -> list[Equation]:
        """Define the net inputs that the author did not name."""
        added = (f for f in self._named.discriminant if f.name not in self.spec.formulas)
        return [self.notation.stated(formula) for formula in added]

    def delta_meanings(self) -> list[Expr]:
        notation, meanings = self.notation, []
        for layer in self._layers:
            element = self._element(layer)
            delta = notation.tree(Read(f"∂{layer}", *element.subscripts))
            slope = tree.partial(Name("loss"), notation.tree(element))
            meanings.append(notation.shown(tree.equals(delta, call("neg", slope))))
        return meanings

    @cached_property
    def steps(self) -> list[Equation]:
        """What the weights' derivatives refer to."""
        notation, equations = self.notation, self.net_equations()
        if not self.is_deep:
            return equations if self._repeats_slope else [*equations, self.slope_equation()]
        for layer in self._layers:
            element = self._element(layer)
            head = notation.tree(Read(f"∂{layer}", *element.subscripts))
            body = notation.tree(tidy(-self._by(element)), element.subscripts)
            equations.append(notation.equation(notation.shown(head), body, unparse(head)))
        return equations

    def loss_equations(self) -> list[Equation]:
        return [*map(self._loss_equation, self.weights)]

    def _loss_equation(self, weight: Read) -> Equation:
        equation = self.derivative_equation(Name("loss"), (weight,), self.of_loss[weight])
        name = self._referred_to(weight)
        return replace(equation, name=name and unparse(self.notation.tree(name)))

    def referred_equations(self) -> list[Equation]:
        """What the gradient of J refers to."""
        return [*self.steps, *map(self._loss_equation, filter(self._referred_to, self.weights))]

    def criterion_equations(self) -> list[Equation]:
        """The gradient of J, unless it would only repeat long formulas under a sum."""
        if self.is_deep or (self._repeats_slope and len(set(branches(self.slope)) - {0}) > 1):
            return []
        totals = {w: self.of_criterion(w, self._referred_to(w)) for w in self.weights}
        return [self.derivative_equation(self.criterion, (w,), u) for w, u in totals.items()]

    def loss_blocks(self) -> Iterator[Block]:
        if self.is_deep:
            meanings = self.delta_meanings()
            first, alike = meanings[:3], ", and so on" if len(meanings) > 3 else ""
            yield say(f"By the chain rule, with {listing(len(first))}{alike}:", *first)
            yield from self.steps
        else:
            yield from self.net_equations()
            yield self.slope_equation()
        yield from self.loss_equations()

    def blocks(self) -> Iterator[Block]:
        yield from self.loss_blocks()
        yield from self.penalty_equations()
        if totals := self.criterion_equations():
            yield say("Over all the samples:")
            yield from totals

    def sample_equations(self) -> list[Equation]:
        """The gradients of the loss and the penalty, after what they refer to."""
        return [*self.steps, *self.loss_equations(), *self.penalty_equations()]

    def penalty_equations(self) -> list[Equation]:
        slopes = self.of_penalty.items()
        return [self.derivative_equation(Name("penalty"), (w,), u) for w, u in slopes if u != 0]
