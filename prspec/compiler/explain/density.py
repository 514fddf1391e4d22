"""The derivation of a spec with class densities."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce

import sympy as sp

from prspec.compiler.derive.density import Derivation
from prspec.compiler.derive.density.solve import CLASS, for_each_class
from prspec.compiler.derive.density.terms import Intractable, Term
from prspec.compiler.explain import algebra, stated, tree
from prspec.compiler.explain.calculus import Calculus
from prspec.compiler.explain.document import Block, Document, Equation, listing, say
from prspec.compiler.explain.matrices import MatrixForm
from prspec.compiler.explain.notation import Notation
from prspec.compiler.explain.text import as_text
from prspec.compiler.explain.tidy import size
from prspec.compiler.ir.program import Statement, inputs_of
from prspec.compiler.ir.symbols import Index, Read, indices
from prspec.language.density import MATRIX, POOLED, DensitySpec, Parameter, matrix_views, split_view
from prspec.language.parser import parse
from prspec.language.syntax import (
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    call,
    map_children,
    names_in,
    unparse,
)

_LOG_P = call("log", Name("p"))


def explain(spec: DensitySpec) -> Document:
    writer = _Writer(spec)
    parts: dict[str, Iterable[Block]] = {"Density": writer.density()}
    if spec.bayes:
        parts |= {"Prior": writer.prior(), "Posterior": writer.posterior()}
        parts["Predictive density"] = writer.predictive()
    else:
        parts |= {"Score equations": writer.score_equations(), "Estimator": writer.estimator()}
    parts |= {"Discriminant": writer.discriminant(), "Notation": writer.notation()}
    return stated.document(spec, {title: _whole(spec, blocks) for title, blocks in parts.items()})


def update_lines(spec: DensitySpec) -> list[str]:
    """How the parameters are found, as plain text."""
    writer = _Writer(spec)
    lead, blocks = [], writer.posterior() if spec.bayes else writer.estimator()
    if writer.derivation.estimator is None:
        lead, blocks = ["maximise the likelihood numerically, with"], writer.score_equations()
    return lead + [as_text(b.shown) for b in _whole(spec, blocks) if isinstance(b, Equation)]


def _whole(spec: DensitySpec, blocks: Iterable[Block]) -> list[Block]:
    """A density with a matrix in it reads best in vectors and matrices throughout."""
    matrices = {p.name for p in (*spec.parameters, *spec.learned) if p.domain == MATRIX}
    form = MatrixForm(matrices, numbers=("g", "n"))
    return [form.of_block(block) if matrices else block for block in blocks]


def _shown(node: Expr) -> Expr:
    """With a matrix's inverse and determinant as a book sets them."""
    if isinstance(node, Name):
        function, name = split_view(node.name)
        if name in POOLED:
            return call(name.replace("_", " "), Name("x", node.subscripts))
        if function == "logdet":
            return call("log", call("abs", Name(name)))
        if function == "inverse":
            return call("element", call("^", Name(name), parse("-1")), node)
    return map_children(node, _shown)


def _stated(formula: Formula, head: Expr | None = None) -> Equation:
    return stated.stated(formula, _shown(formula.body), head)


def _sum_of(parts: Iterable[Expr]) -> Expr:
    def joined(total: Expr, part: Expr) -> Expr:
        if isinstance(part, Call) and part.function == "neg":
            return call("-", total, *part.arguments)
        if isinstance(part, Call) and part.function in ("+", "-"):
            first, last = part.arguments
            return call(part.function, joined(total, first), last)
        return call("+", total, part)

    found = list(parts)
    return reduce(joined, found) if found else parse("0")


class _Writer:
    def __init__(self, spec: DensitySpec) -> None:
        self.spec, self.derivation = spec, Derivation(spec)
        formulas = (*spec.density, *spec.scoring[1])
        names = {*spec.constants, *(p.name for p in spec.learned), *(f.name for f in formulas)}
        self._calculus = Calculus(self.derivation.stated, one_hot=False)
        ranks = dict.fromkeys(spec.constants, algebra.CONSTANT)
        self._notation = Notation(self._calculus, names, ranks)

    def _terms(self, terms: Iterable[Term], free: Iterable[Index]) -> Expr:
        parts = []
        for summed, body in sorted(terms, key=lambda term: -len(term.summed)):
            factor, body = min(body, sp.factor_terms(body), key=size).as_coeff_Mul()
            if not summed:
                parts.append(self._notation.tree(factor * body, free))
                continue
            inner = self._notation.tree(body, [*free, *summed])
            for index in reversed(summed):
                inner = Reduction("sum", index.letter, None, inner)
            if abs(factor) != 1:
                inner = call("*", self._notation.tree(abs(factor)), inner)
            parts.append(call("neg", inner) if factor < 0 else inner)
        return _sum_of(parts)

    def density(self) -> Iterator[Block]:
        for formula in self.spec.density:
            yield _stated(formula, _LOG_P if formula.name == "log_density" else None)
        for shared, words in ((False, "Each class has its own"), (True, "All classes share")):
            if chosen := [p for p in self.spec.parameters if p.shared == shared]:
                items = listing(len(chosen)).format(*(f"{{}} ({p.domain})" for p in chosen))
                yield say(f"{words} {items}.", *(p.head for p in chosen))

    def _score(self, parameter: Parameter) -> tuple[Read, Expr]:
        by, unknown = self.derivation.unknown_of(parameter)
        try:
            return by, self._terms(self.derivation.score(parameter), by.subscripts)
        except Intractable:
            pass
        density = Read(self.derivation.output)
        slope = self._calculus.derivative(density, by)
        if parameter.domain != MATRIX:
            return by, self._notation.tree(slope, by.subscripts)
        sign = 1 if by.array == parameter.name else -1
        logdet = Read(matrix_views(parameter.name)[1])
        slope += sign * unknown * self._calculus.derivative(density, logdet)
        if unknown.array in inputs_of(self.derivation.stated):
            i, j = by.subscripts
            k = self._notation.another(i, (i, j))
            m = self._notation.another(j, (i, j, k))
            through = self._calculus.derivative(density, Read(unknown.array, k, m))
            through *= Read(unknown.array, k, i) * Read(unknown.array, j, m)
            slope -= self._calculus.total(k, self._calculus.total(m, through))
        return by, self._notation.tree(slope, by.subscripts)

    def score_equations(self) -> Iterator[Block]:
        for parameter in self.spec.parameters:
            by, slope = self._score(parameter)
            variable = Name(by.array, parameter.indices)
            shown = tree.equals(tree.partial(_LOG_P, _shown(variable)), _shown(slope))
            key = f"diff(log_density, {unparse(variable)})"
            yield Equation(shown, key, unparse(tree.in_spec_language(slope)))
        over = "the class's samples"
        if any(parameter.shared for parameter in self.spec.parameters):
            over += ", or for a shared parameter, over all samples"
        yield say(f"At the maximum of the likelihood, each of these sums to 0 over {over}.")

    def estimator(self) -> Iterator[Block]:
        estimator = self.derivation.estimator
        if estimator is None:
            yield say(
                "No closed form was found. The likelihood is maximised numerically, with each "
                "parameter held inside its domain."
            )
            return
        known = {s.name: s for s in (*estimator.helpers, *estimator.program)}
        per_class = for_each_class(estimator.program, ["n", *estimator.moments.names])
        for statement, lifted in zip(estimator.program, per_class, strict=True):
            if statement.name in estimator.results:
                head = Name(statement.name, tuple(index.letter for index in statement.indices))
                value = self._estimate(statement.body, known, pooled=CLASS not in lifted.indices)
                yield Equation(
                    tree.equals(_shown(head), _shown(value)), unparse(head), unparse(value)
                )
        means = "Means and covariances are over a class's samples, and are divided by their number"
        cost = "One pass over the data gives them."
        if any(parameter.shared for parameter in self.spec.parameters):
            yield say(f"{means}, which for the class c is {{}}. {cost}", Name("n", ("c",)))
        else:
            yield say(f"{means}. {cost}")

    def _estimate(self, body: sp.Expr, known: dict[str, Statement], *, pooled: bool) -> Expr:
        assert self.derivation.estimator is not None
        moments = self.derivation.estimator.moments

        def feature(name: str, place: sp.Expr) -> Expr:
            values = moments.features[name]
            return convert(values.at([place][: len(values.indices)]))

        def leaf(read: sp.Symbol) -> Expr:
            if isinstance(read, Index):
                return Name(read.letter)
            function, name = split_view(read.array)
            if function == "mean":
                return call("mean", feature(name, *read.subscripts))
            if read.array in moments.pairs:
                left, right, _ = moments.pairs[read.array]
                first, last = read.subscripts[0], read.subscripts[-1]
                return call("cov", feature(left, first), feature(right, last))
            if "#" in read.array:
                part = known[read.array]
                inner = convert(part.at(read.subscripts))
                for index in reversed(part.reduced):
                    inner = Reduction(part.reducer, index.letter, None, inner)
                return inner
            if read.array == "n" and pooled:
                return Name("n", ("c",))
            return Name(
                read.array, tuple(getattr(s, "letter", None) or int(s) for s in read.subscripts)
            )

        def rank(read: Read) -> int:
            return algebra.CONSTANT if read.array in ("n", "d") else algebra.FORMULA

        convert = algebra.Converter(leaf, rank)
        return convert(body)

    def prior(self) -> Iterator[Block]:
        assert self.spec.bayes is not None
        for formula in self.spec.bayes.prior:
            yield _stated(formula, parse("log(prior)") if formula.name == "log_prior" else None)
        yield say("Before any sample, the hyperparameters are:")
        yield from map(_stated, self.spec.bayes.hyperparameters)

    def posterior(self) -> Iterator[Block]:
        assert self.spec.bayes is not None
        yield say(
            "The posterior has the prior's form. A class's {} samples change the hyperparameters "
            "all at once, with the old values on the right:",
            Name("n"),
        )
        for formula in self.spec.bayes.posterior:
            yield replace(_stated(formula), shown=call("←", formula.head, formula.body))
        yield say("Validation checks this against prior × likelihood.")

    def predictive(self) -> Iterator[Block]:
        yield say("The density, averaged over the posterior, is what classifies:")
        for formula in self.spec.scoring[1]:
            head = call("log", stated.DENSITY) if formula.name == "log_predictive" else None
            yield _stated(formula, head)

    def discriminant(self) -> Iterator[Block]:
        yield from stated.bayes_rule()
        polynomial = {x: terms for x, terms in (self.derivation.polynomial or {}).items() if terms}
        if not any(polynomial):
            return
        polynomial.setdefault((), [])
        names = {2: ("W", "A"), 1: ("w", "b"), 0: ("w0", "b0")}
        parts, coefficients, taken = [], [], set[str]()
        for features, terms in sorted(polynomial.items(), key=lambda item: -len(item[0])):
            free = sorted(indices(sp.Tuple(*features)), key=str)
            name = self._notation.unused(
                *(n for n in (*names[len(features)], "B") if n not in taken)
            )
            taken.add(name)
            head, value = Name(name, tuple(i.letter for i in free)), self._terms(terms, free)
            part: Expr = head
            if features:
                part = call("*", head, self._notation.tree(sp.Mul(*features)))
            for index in reversed(free):
                part = Reduction("sum", index.letter, None, part)
            parts.append(part)
            shown = _shown(value if features else _sum_of([value, call("log", stated.PRIOR)]))
            key = unparse(head) if features else f"{name} - log(P(c))"
            coefficients.append(Equation(tree.equals(head, shown), key, unparse(value)))
        kind = "quadratic" if max(map(len, polynomial)) == 2 else "linear"
        yield say(
            f"Without the terms that are the same for all classes, it is {kind} in {{}}:", stated.X
        )
        yield Equation(tree.equals(Name("g", ("c",)), _sum_of(parts)))
        yield from coefficients

    def notation(self) -> Iterator[Block]:
        bayes = self.spec.bayes
        if bayes and names_in(*(h.body for h in bayes.hyperparameters)) & {*POOLED}:
            template = (
                "{} is a feature's mean over all samples, and {} its variance within classes."
            )
            yield say(template, *(_shown(Name(name, ("i",))) for name in POOLED))
        yield from stated.defaults(self.spec)
