"""The derivation of a kernel with a loss: the representer form, the conjugate and the dual."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import sympy as sp

from prspec.compiler.derive.conjugate import Conjugate, S, Segment, conjugate_of
from prspec.compiler.derive.primal import linear_rule
from prspec.compiler.derive.properties import Findings, examine
from prspec.compiler.derive.properties.kinks import joints_in_score
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.explain import algebra, stated, tree
from prspec.compiler.explain.document import Block, Document, Equation, listing, say
from prspec.compiler.explain.dual import kernel_formulas
from prspec.compiler.explain.text import as_text
from prspec.compiler.explain.weighted.properties import properties
from prspec.compiler.explain.weighted.rows import gradient_of
from prspec.compiler.explain.weighted.sections import data_notes, notation_notes, update_of
from prspec.compiler.explain.weighted.update import KEPT, ORDERS
from prspec.compiler.ir.functions import Abs
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.symbols import Read, Where, Z
from prspec.language.methods import KernelMethod, choose_for_kernel
from prspec.language.parser import parse
from prspec.language.primal import PrimalSpec
from prspec.language.syntax import Expr, Formula, Name, Number, Reduction, call, number, unparse

#: A sample's multiplier over C.
_RATIO = Read("#ratio")
_FACTOR, _C, _OWN_G = Read("#factor"), Read("#C"), Read("#g")
_X, _W = tree.vector("x"), tree.vector("w")
_SAMPLE = call("vector", Name("x", ("p",)))
_NORM = call("^", call("norm", _W), number(2))


def explain(spec: PrimalSpec) -> Document:
    parts = _Parts(spec)
    sections: dict[str, Iterable[Block]] = {
        "Kernel": kernel_formulas(spec),
        "Data": data_notes(parts.gradient),
        "Criterion": parts.criterion(),
        "Prediction": map(parts.gradient.notation.stated, spec.linear.predict),
        "Representer form": parts.representer(),
        "Conjugate": parts.conjugate() if parts.has_dual else (),
        "Dual": parts.dual() if parts.has_dual else (),
        "KKT conditions": parts.conditions() if parts.has_dual else (),
        "Update": parts.rule() if spec.linear.rule else parts.solver(),
        "Properties": properties(parts.gradient, parts.findings),
    }
    notation, known = parts.gradient.notation, set[str]()
    sections = {title: [*notation.with_parts(u, known)] for title, u in sections.items()}
    shown = (block for blocks in sections.values() for block in blocks)
    return stated.document(spec, sections | {"Notation": notation_notes(parts.gradient, shown)})


def update_lines(spec: PrimalSpec) -> list[str]:
    parts = _Parts(spec)
    blocks = [parts.score(), parts.gradient.slope_equation()]
    blocks += [b for b in parts.rule() if isinstance(b, Equation)] if spec.linear.rule else []
    goal = [] if spec.linear.rule else [f"minimise {parts.gradient.criterion.name}, with"]
    return [*goal, *(as_text(e.shown) for e in parts.gradient.notation.with_parts(blocks, set()))]


def _over(letter: str, body: Expr) -> Expr:
    return Reduction("sum", letter, None, body)


class _Parts:
    def __init__(self, spec: PrimalSpec) -> None:
        self._spec, self._linear, self.gradient = spec, spec.linear, gradient_of(spec.linear)
        self._unused, self._loss = self.gradient.notation.unused, self.gradient.loss
        self.gradient.notation.row_letters |= {"p", "q"}
        self._class = ("c",) if spec.linear.per_class else ()
        self._beta = Name(self._unused("beta", "b"), (*self._class, "p"))
        self._bias, self._g = Name("w0", self._class), Name("g", self._class)
        self._slope = tree.partial(self._loss, self._g)
        self._ridge = lower([Formula("ridge", (), spec.ridge)], ())[-1].body
        self._count = Read("n") if self._linear.reduce == "mean" else sp.S.One
        #: C = 1/(ridge·n), which needs no name if it is one already.
        self._limit = 1 / (self._ridge * self._count) if self._ridge != 0 else sp.S.One
        self._C = self._limit if self._limit.is_Atom else _C
        self._leaves: dict[Read, tuple[Expr, int]] = {
            _C: (Name(self._unused("C", "C_")), algebra.CONSTANT),
            S: (Name(self._unused("s", "slope")), algebra.WEIGHT),
            _OWN_G: (call("g", _SAMPLE), algebra.INPUT),
            _FACTOR: (self._beta, algebra.WEIGHT),
        }

    @cached_property
    def findings(self) -> Findings:
        return examine(Derivation(self._linear, stable=True))

    @property
    def has_dual(self) -> bool:
        return self._linear.rule is None and self.findings.facts.convex

    @cached_property
    def _conjugate(self) -> Conjugate:
        return conjugate_of(self._linear)

    def _tree(self, formula: sp.Basic, *, of_sample: bool = False) -> Expr:
        leaves = dict(self._leaves)
        if of_sample:
            own = "z", "t", *(column.name for column in self._spec.columns)
            leaves |= {Read(name): (Name(name, ("p",)), algebra.SIGN) for name in own}
            leaves[_FACTOR] = self._multiplier, algebra.WEIGHT
            ratio = call("/", self._multiplier, self._tree(self._C))
            leaves[_RATIO] = self._multiplier if self._C == 1 else ratio, algebra.WEIGHT
        return algebra.Converter(
            lambda read: leaves[read][0] if read in leaves else Name(read.array.lstrip("!")),
            lambda read: leaves[read][1] if read in leaves else algebra.CONSTANT,
        )(formula)

    def _times(self, factor: sp.Expr, other: Expr) -> Expr:
        self._leaves[Read("#other")] = other, algebra.REDUCTION
        return self._tree(factor * Read("#other"))

    def criterion(self) -> Iterator[Block]:
        w = call("vector", Name("w", self._class))
        score = call("+", tree.transposed(w, call("φ", _X)), self._bias)
        yield Equation(tree.equals(self._g, score))
        inner = tree.transposed(call("φ", _X), call("φ", tree.vector("u")))
        yield say(
            "Here φ maps a sample to the kernel's feature space: {}.",
            tree.equals(inner, call("K", _X, tree.vector("u"))),
        )
        unshown = {"penalty", *self.gradient.notation.unnamed}
        formulas = (formula for formula in self._linear.criterion if formula.name not in unshown)
        yield from map(self.gradient.notation.stated, formulas)
        total = tree.over_samples(self._loss)
        total = call("*", parse("1/n"), total) if self._linear.reduce == "mean" else total
        total = call("+", total, self._times(self._ridge / 2, _NORM)) if self._ridge else total
        yield Equation(tree.equals(self.gradient.criterion, total))

    def score(self) -> Equation:
        total = _over("p", call("*", self._beta, call("K", _SAMPLE, _X)))
        return Equation(tree.equals(self._g, call("+", total, self._bias)))

    def representer(self) -> Iterator[Block]:
        reason = (
            "A part of {} at right angles to every {} changes no sample's score, and only adds "
        )
        reason += "to the penalty. So at the minimum:"
        if self._linear.rule:
            reason = "{} starts from 0, and a step only scales it and adds a multiple of {}. So:"
        yield say(reason, _W, call("φ", _SAMPLE))
        w = call("vector", Name("w", self._class))
        yield Equation(tree.equals(w, _over("p", call("*", self._beta, call("φ", _SAMPLE)))))
        yield self.score()
        other = replace(self._beta, subscripts=(*self._class, "q"))
        norm = _over("p", _over("q", call("*", call("*", self._beta, other), parse("K[p,q]"))))
        yield Equation(tree.equals(_NORM, _over("c", norm) if self._class else norm))
        yield self.gradient.slope_equation()
        if self._linear.rule is None:
            if self._C == _C:
                yield say("With {}:", tree.equals(self._tree(_C), self._tree(self._limit)))
            yield Equation(tree.equals(self._beta, self._times(-self._C, self._slope)))
            yield say(
                "That, for each sample p, is where the gradient in {} vanishes. The gradient in "
                "the bias vanishes where {}.",
                _W,
                tree.equals(_over("p", self._beta), number(0)),
            )

    @property
    def _by_margin(self) -> bool:
        return self._conjugate.variable == "margin"

    @property
    def _multiplier(self) -> Expr:
        return Name(self._unused("alpha", "a_"), ("p",)) if self._by_margin else self._beta

    def _star(self, argument: Expr) -> Expr:
        return call(f"{self._unused('ℓ', 'loss_')}*", argument)

    def conjugate(self) -> Iterator[Block]:
        found, s, v = self._conjugate, self._tree(S), self._unused("v", "m")
        meaning = {"margin": parse("z*g"), "residual": parse("g - t"), "score": tree.vector("g")}
        meaning["score"] = meaning["score"] if self._class else Name("g")
        yield say(
            "The loss is a convex function of {}.", tree.equals(Name(v), meaning[found.variable])
        )
        s, variable = (tree.vector(unparse(u)) if self._class else u for u in (s, Name(v)))
        product = tree.transposed(s, variable) if self._class else call("*", s, variable)
        largest = Reduction("max_over", v, None, call("-", product, self._loss))
        yield Equation(tree.equals(self._star(s), largest))
        if not found.segments:
            yield say("The maximum is where {} is the loss's slope.", s)
            return
        value = self._tree(_joined(found.segments, S))
        yield Equation(tree.equals(self._star(s), value), "conjugate", unparse(value))
        if limits := self._between(found.segments[0].low, s, found.segments[-1].high, "<="):
            yield say("This is for {}; at other slopes it is infinite.", limits)
        if any(
            part.at.free_symbols & {*map(Read, self._spec.constants)} for part in found.segments
        ):
            yield say("The pieces are in the order that they have at the constants' defaults.")

    def _between(self, low: sp.Expr, middle: Expr, high: sp.Expr, sign: str) -> Expr | None:
        sample = middle != self._tree(S)
        ends = [[] if u.is_infinite else [self._tree(u, of_sample=sample)] for u in (low, high)]
        return call(sign, *ends[0], middle, *ends[1]) if any(ends) else None

    @cached_property
    def _in_multipliers(self) -> list[Segment]:
        """The segments with −C·s for s, so that `low` and `high` change places."""
        C = self._C
        shift = Read("t") if self._conjugate.variable == "residual" else sp.S.Zero

        def scaled(slope: sp.Expr) -> sp.Expr:
            return -slope if slope.is_infinite else sp.expand(-C * slope)

        def own(formula: sp.Expr) -> sp.Expr:
            if formula.has(sp.log):
                return formula.xreplace({S: -_RATIO})
            return sp.expand(formula.xreplace({S: -_FACTOR / C}))

        return [
            Segment(
                scaled(u.high),
                scaled(u.low),
                own(u.at + shift),
                own(-C * (u.conjugate + S * shift)),
            )
            for u in reversed(self._conjugate.segments)
        ]

    def dual(self) -> Iterator[Block]:
        own, name, segments = (
            self._multiplier,
            Name(self._unused("D", "dual")),
            self._in_multipliers,
        )
        signed = call("*", own, parse("z[p]")) if self._by_margin else own
        yield say(
            "Write each loss as a maximum over its conjugate, and minimise over {} and the bias "
            "first. With {}, what is left to maximise is:",
            _W,
            tree.equals(self._tree(S), self._tree(-_RATIO, of_sample=True)),
        )
        if segments:
            term = self._tree(_joined(segments, _FACTOR), of_sample=True)
        else:
            slope = self._tree(-_RATIO, of_sample=True)
            if self._class:
                whole = call("vector", replace(self._beta, subscripts=("p",)))
                slope = call("neg", call("/", whole, self._tree(self._C)))
            term = self._times(-self._C, self._star(slope))
            if self._conjugate.variable == "residual":
                term = call("+", term, call("*", parse("t[p]"), own))
        assert isinstance(own, Name)
        pair = call("*", own, replace(own, subscripts=(*self._class, "q")))
        for factor in ("z[p]", "z[q]", "K[p,q]")[0 if self._by_margin else 2 :]:
            pair = call("*", pair, parse(factor))
        norm = _over("p", _over("q", pair))
        norm = call("*", parse("1/2"), _over("c", norm) if self._class else norm)
        value = call("-", _over("p", term), norm)
        yield Equation(
            tree.equals(name, value), *(("maximize", unparse(value)) if segments else ())
        )
        limits = [tree.equals(_over("p", signed), number(0))]
        if segments and (box := self._between(segments[0].low, own, segments[-1].high, "<=")):
            limits.insert(0, box)
        yield say(f"It is subject to {listing(len(limits))}.", *limits)
        if self._by_margin:
            yield say("The coefficients are {}.", tree.equals(self._beta, signed))
        criterion, bound = self.gradient.criterion, self._times(self._ridge, name)
        yield say(
            "Any such point has {}, with equality at the optimum. The rest is the duality gap.",
            call("<=", bound, criterion),
        )

    def conditions(self) -> Iterator[Block]:
        own, segments = self._multiplier, self._in_multipliers
        score = self._tree(Z * _OWN_G if self._by_margin else _OWN_G, of_sample=True)
        if not segments:
            return

        def at(segment: Segment, end: sp.Expr) -> list[Expr]:
            """Where the segment ends. None, if the score has no limit there."""
            value = sp.expand(segment.at.xreplace({_FACTOR: end, _RATIO: end / self._C}))
            return (
                []
                if value.has(sp.zoo, sp.oo, -sp.oo, sp.nan)
                else [self._tree(value, of_sample=True)]
            )

        def level(end: sp.Expr, below: list[Expr], above: list[Expr]) -> Iterator[Block]:
            if not end.is_infinite and below != above:
                test = call("<=", *below, score, *above) if above else call(">=", score, *below)
                yield Equation(call("if", test, tree.equals(own, self._tree(end, of_sample=True))))

        yield say("At the optimum the constraints hold, and for each sample:")
        above: list[Expr] = []
        for segment in segments:
            yield from level(segment.low, at(segment, segment.low), above)
            balance = tree.equals(score, self._tree(segment.at, of_sample=True))
            inside = self._between(segment.low, own, segment.high, "<")
            yield Equation(call("if", balance, inside) if inside else balance)
            above = at(segment, segment.high)
        yield from level(segments[-1].high, [], above)

    def solver(self) -> Iterator[Block]:
        facts, criterion = self.findings.facts, self.gradient.criterion
        method = choose_for_kernel(facts, joints_in_score(self._linear))
        yield say("{} is minimised by {}.", criterion, method.value)
        if method is not KernelMethod.FEATURES and facts.convex:
            tol = Number(Fraction(repr(self._linear.update.tol)))
            yield say("It stops when the duality gap is below {} times {}.", tol, criterion)

    def rule(self) -> Iterator[Block]:
        update, settings = update_of(self.gradient), self._linear.rule
        assert update is not None and settings is not None
        rule, show = linear_rule(self.gradient.derivation), self.gradient.notation.tree
        share = 1 if self._linear.reduce == "mean" else 1 / Read("n")
        shrink = rule.keep + rule.rate * share * self._ridge
        yield say(f"The samples p are taken one at a time, {ORDERS[settings.order]}.")
        if settings.when:
            yield say("A step is taken only if {}.", update.shown(settings.when))
        if shrink != 1:
            every = replace(self._beta, subscripts=(*self._class, "q"))
            yield say("The first line is for every sample q.")
            yield Equation(call("←", every, call("*", show(shrink), every)))
        step = self._slope if rule.rate == -1 else call("*", show(-rule.rate), self._slope)
        kept = self._bias if rule.keep == 1 else call("*", show(rule.keep), self._bias)
        yield Equation(call("←", self._beta, call("-", self._beta, step)))
        yield Equation(call("←", self._bias, call("-", kept, step)))
        if settings.keep in KEPT:
            yield say(KEPT[settings.keep])


def _joined(segments: Iterable[Segment], variable: Read) -> sp.Expr:
    """The conjugate over all its segments."""
    *earlier, last = segments
    value = last.conjugate
    if len(earlier) == 1 and last.low == 0:
        even = sp.expand(value + earlier[0].conjugate) / 2
        odd = sp.expand((value - even) / variable)
        if not odd.has(variable):
            return even + odd * Abs(variable)
    for segment in reversed(earlier):
        value = Where(variable <= segment.high, segment.conjugate, value)
    return value
