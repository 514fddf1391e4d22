"""The derivation of a spec with class densities."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import product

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
from prspec.language.density import (
    MATRIX,
    POOLED,
    SIMPLEX,
    DensitySpec,
    Parameter,
    matrix_views,
    split_view,
)
from prspec.language.parser import parse
from prspec.language.sizes import FEATURES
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

_LOG_P, _LOG_PRIOR = call("log", Name("p")), parse("log(prior)")
#: A component's log density with its weight, and its responsibility for a sample.
_PER_COMPONENT = _TERM, _SHARE = "ℓ", "𝑟"


def explain(spec: DensitySpec) -> Document:
    writer = _Writer(spec)
    parts: dict[str, Iterable[Block]] = {"Density": writer.density()}
    if spec.bayes:
        parts |= {"Prior": writer.prior(), "Posterior": writer.posterior()}
        parts["Predictive density"] = writer.predictive()
    elif spec.mixture:
        parts |= {"E step": writer.responsibilities(), "M step": writer.maximisation()}
    else:
        parts |= {"Score equations": writer.score_equations(), "Estimator": writer.estimator()}
    parts |= {"Discriminant": writer.discriminant(), "Notation": writer.notation()}
    # Matrix form cannot show which index counts something other than the features.
    whole = {
        k: _whole(spec.component, v)
        for k, v in parts.items()
        if not (spec.sizes and k == "Density")
    }
    return stated.document(spec, parts | whole)


def update_lines(spec: DensitySpec) -> list[str]:
    """How the parameters are found, as plain text."""
    writer = _Writer(spec)
    lead, blocks = [], writer.posterior() if spec.bayes else writer.estimator()
    if writer.derivation.estimator is None:
        lead, blocks = ["maximise the likelihood numerically, with"], writer.score_equations()
    elif spec.mixture:
        lead = ["EM, with each component's samples weighted by its responsibilities:"]
    shown = _whole(spec.component, blocks)
    return lead + [as_text(b.shown) for b in shown if isinstance(b, Equation)]


def _whole(spec: DensitySpec, blocks: Iterable[Block]) -> list[Block]:
    """A density with a matrix in it reads best in vectors and matrices throughout."""
    matrices = {p.name for p in (*spec.parameters, *spec.learned) if p.domain == MATRIX}
    form = MatrixForm(matrices, numbers=("g", "n", *_PER_COMPONENT))
    plain = not matrices or any(size != FEATURES for p in spec.parameters for size in p.sizes)
    return [form.of_block(block) if not plain else block for block in blocks]


def _shown(node: Expr) -> Expr:
    """With a matrix's inverse and determinant as a book sets them."""
    if isinstance(node, Name):
        function, name = split_view(node.name)
        if name in POOLED:
            return call(name.replace("_", " "), Name("x", node.subscripts))
        if function == "logdet":
            return call("log", call("abs", Name(name, node.subscripts)))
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
        self.whole, self.derivation = spec, Derivation(spec)
        self.spec = spec = spec.component
        self._log_p = Name(_TERM) if self.whole.mixture else _LOG_P
        #: What counts the sets of samples that a shared parameter pools.
        self._set = self.whole.mixture.index if self.whole.mixture else "c"
        formulas = (*spec.density, *spec.scoring[1])
        names = {*spec.constants, *(p.name for p in spec.learned), *(f.name for f in formulas)}
        self._calculus = Calculus(self.derivation.stated)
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
        for formula in self.whole.density:
            yield _stated(formula, _LOG_P if formula.name == "log_density" else None)
        for shared, words in ((False, "Each class has its own"), (True, "All classes share")):
            if chosen := [p for p in self.whole.parameters if p.shared == shared]:
                items = listing(len(chosen)).format(*(f"{{}} ({p.domain})" for p in chosen))
                yield say(f"{words} {items}.", *(p.head for p in chosen))

        if self.whole.prior:
            yield say("The likelihood is maximised together with their prior:")
            for formula in self.whole.prior:
                yield _stated(formula, _LOG_PRIOR if formula.name == "log_prior" else None)

    def responsibilities(self) -> Iterator[Block]:
        m = self._set
        yield say(
            "The density is a sum over the components {}. With that index left out, the logarithm "
            "of one term is:",
            Name(m),
        )
        for formula in self.spec.density:
            yield Equation(
                _stated(formula, self._log_p if formula.name == "log_density" else None).shown
            )
        yield say("A component's responsibility for a sample is its share of the sum:")
        term = call("exp", Name(_TERM, (m,)))
        yield Equation(
            tree.equals(Name(_SHARE, (m,)), call("/", term, Reduction("sum", m, None, term)))
        )

    def maximisation(self) -> Iterator[Block]:
        yield say(
            "With the responsibilities held fixed, each component is fitted to the class's "
            "samples, of which each counts {} times. Its scores are:",
            Name(_SHARE, (self._set,)),
        )
        yield from self.score_equations()
        yield from self.estimator()

    def _score(self, parameter: Parameter, output: str) -> tuple[Read, Expr]:
        by, unknown = self.derivation.unknown_of(parameter)
        try:
            return by, self._terms(self.derivation.score(parameter, output), by.subscripts)
        except Intractable:
            pass
        density = Read(output)
        slope = self._calculus.derivative(density, by)
        if parameter.domain != MATRIX:
            return by, self._notation.tree(slope, by.subscripts)
        sign = 1 if by.array == parameter.name else -1
        *outer, i, j = by.subscripts
        logdet = Read(matrix_views(parameter.name)[1], *outer)
        slope += sign * unknown * self._calculus.derivative(density, logdet)
        if unknown.array in inputs_of(self.derivation.stated):
            k = self._notation.another(i, by.subscripts)
            m = self._notation.another(j, (*by.subscripts, k))
            through = self._calculus.derivative(density, Read(unknown.array, *outer, k, m))
            through *= Read(unknown.array, *outer, k, i) * Read(unknown.array, *outer, j, m)
            slope -= self._calculus.total(k, self._calculus.total(m, through))
        return by, self._notation.tree(slope, by.subscripts)

    def score_equations(self) -> Iterator[Block]:
        outputs = {
            "log_density": self._log_p,
            **({"log_prior": _LOG_PRIOR} if self.spec.prior else {}),
        }
        for (output, head), parameter in product(outputs.items(), self.spec.parameters):
            by, slope = self._score(parameter, output)
            variable = Name(by.array, parameter.indices)
            shown = tree.equals(tree.partial(head, _shown(variable)), _shown(slope))
            key = None if self.whole.mixture else f"diff({output}, {unparse(variable)})"
            yield Equation(shown, key, key and unparse(tree.in_spec_language(slope)))
        over = "the component's samples" if self.whole.mixture else "the class's samples"
        if any(parameter.shared for parameter in (*self.spec.parameters, *self.whole.parameters)):
            over += ", or for a shared parameter, over all " + (
                "that share it" if self.whole.mixture else "samples"
            )
        if self.spec.prior:
            yield say(f"At the maximum, each score summed over {over}, plus the prior's, is 0.")
        else:
            yield say(f"At the maximum of the likelihood, each of these sums to 0 over {over}.")
        if any(parameter.domain == SIMPLEX for parameter in self.spec.parameters):
            yield say("For a simplex, the sums are equal for all its elements instead.")

    def estimator(self) -> Iterator[Block]:
        estimator = self.derivation.estimator
        if estimator is None:
            yield say(
                "No closed form was found. The likelihood is maximised numerically, with each "
                "parameter held inside its domain."
                + " Its gradient is these weighted sums."
                * bool(self.whole.mixture)
            )
            return
        simplices = {p.name for p in self.spec.parameters if p.domain == SIMPLEX}
        known = {s.name: s for s in (*estimator.helpers, *estimator.program)}
        per_class = for_each_class(estimator.program, ["n", *estimator.moments.names])
        for statement, lifted in zip(estimator.program, per_class, strict=True):
            if statement.name in estimator.results:
                head = Name(statement.name, tuple(index.letter for index in statement.indices))
                pooled = CLASS not in lifted.indices
                value = self._estimate(statement.body, known, pooled=pooled)
                if statement.reduced:
                    value = Reduction("sum", self._set, None, value)
                if statement.name in simplices:
                    value = call("/", value, self._total(statement, known, pooled))
                yield Equation(
                    tree.equals(_shown(head), _shown(value)), unparse(head), unparse(value)
                )
        means = "Means and covariances are over a class's samples, and are divided by their number"
        cost = "One pass over the data gives them."
        if self.whole.mixture:
            yield say(
                "Means and covariances are weighted by the responsibilities, whose sum is {}, "
                "with a subscript for each component. One pass over the data gives both steps, "
                "and they take turns until the likelihood stops rising.",
                Name("n"),
            )
        elif any(parameter.shared for parameter in self.spec.parameters):
            yield say(f"{means}, which for the class c is {{}}. {cost}", Name("n", ("c",)))
        elif simplices or self.spec.prior:
            yield say(f"{means}, {{}}. {cost}", Name("n"))
        else:
            yield say(f"{means}. {cost}")

    def _total(self, counts: Statement, known: dict[str, Statement], pooled: bool) -> Expr:
        """What a simplex is divided by: the sum over its last index, or over the components."""
        if not counts.indices:
            return Reduction(
                "sum", self._set, None, self._estimate(counts.body, known, pooled=True)
            )
        last = self._notation.another(counts.indices[-1], counts.indices)
        inner = self._estimate(counts.at((*counts.indices[:-1], last)), known, pooled=pooled)
        inner = Reduction("sum", self._set, None, inner) if counts.reduced else inner
        return Reduction("sum", last.letter, None, inner)

    def _estimate(self, body: sp.Expr, known: dict[str, Statement], *, pooled: bool) -> Expr:
        assert self.derivation.estimator is not None
        moments = self.derivation.estimator.moments

        def feature(name: str, *place: sp.Expr) -> Expr:
            values = moments.features[name]
            return convert(values.at(place[: len(values.indices)]))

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
                    letter = self._set if index == CLASS else index.letter
                    inner = Reduction(part.reducer, letter, None, inner)
                return inner
            if read.array == "n" and pooled:
                return Name("n", (self._set,))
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
            yield _stated(formula, _LOG_PRIOR if formula.name == "log_prior" else None)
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
        found = None if self.spec.sizes else self.derivation.polynomial
        polynomial = {x: terms for x, terms in (found or {}).items() if terms}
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
            prior = [*[value] * bool(terms), call("log", stated.PRIOR)]
            shown = _shown(value if features else _sum_of(prior))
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
