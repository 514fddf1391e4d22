"""Check a spec that states each class's density, with or without a prior on its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import Field

from prspec.errors import did_you_mean
from prspec.language import schema
from prspec.language.document import Document
from prspec.language.mixture import NoMixture, Splitter, without
from prspec.language.model import Auto, Spec
from prspec.language.parser import parse, parse_head
from prspec.language.schema import check_block, key_of
from prspec.language.scope import Entry, Scope, constant_scope
from prspec.language.sizes import FEATURES, Sizes
from prspec.language.source import Place, Text
from prspec.language.syntax import (
    FUNCTIONS,
    Axis,
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    children,
    names_in,
    needed_for,
    walk,
)
from prspec.language.update import require_auto
from prspec.language.weighted import name_sizes

MATRIX, SIMPLEX = "positive-definite", "simplex"
DOMAINS = ("real", "positive", "unit", SIMPLEX, MATRIX)
#: Functions of a class's samples, with their numbers of arguments.
STATISTICS = {"mean": 1, "cov": 2}
#: What a prior may know of all classes together, so that it need not depend on the units.
POOLED = ("pooled_mean", "pooled_variance")
_NO_RULE = "a likelihood is maximised by `update: auto`"
_NO_SAMPLES = "A prior does not see the samples."
_SAMPLE, _PARAMETERS, _POOLED = (frozenset([name]) for name in ("sample", "parameters", "pooled"))


class Density(schema.FormulaBlock):
    sizes: schema.Formulas = Field({}, description="The size of an index letter.")
    x: Literal["real", "nonnegative"] = Field("real", description="The features' domain.")
    parameters: schema.Formulas = Field(description="Each array, with its domain: `mu[i]: real`.")
    log_density: str = Field(description="The logarithm of p(x | class).")


class PosteriorMode(schema.FormulaBlock):
    log_prior: str = Field(description="The logarithm of the parameters' density.")


class Prior(schema.FormulaBlock):
    hyperparameters: schema.Formulas = Field(description="Each array, with its value a priori.")
    log_prior: str = Field(description="The logarithm of the parameters' normalised density.")


class Posterior(schema.Block):
    posterior: schema.Formulas = Field(description="Each hyperparameter's value after n samples.")


class Predictive(schema.FormulaBlock):
    log_predictive: str = Field(description="The logarithm of p(x | the class's samples).")


@dataclass(frozen=True)
class Parameter:
    name: str
    indices: tuple[str, ...]
    #: The name of each index's size.
    sizes: tuple[str, ...]
    domain: str = "real"
    #: One value serves all the classes.
    shared: bool = False

    @property
    def head(self) -> Name:
        return Name(self.name, self.indices)

    def shape(self, classes: int, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return (() if self.shared else (classes,)) + tuple(sizes[size] for size in self.sizes)


@dataclass(frozen=True)
class Bayes:
    """A conjugate family: data change the hyperparameters, and not the prior's formula."""

    #: Each with its value before any data as the body.
    hyperparameters: tuple[Formula, ...]
    #: In order; one is `log_prior`.
    prior: tuple[Formula, ...]
    #: The new value of each hyperparameter, in terms of the old values.
    posterior: tuple[Formula, ...]
    #: In order; one is `log_predictive`.
    predictive: tuple[Formula, ...]


@dataclass(frozen=True)
class Mixture:
    """A density that is a sum over components."""

    #: One term of the sum, weight included. Its classes are the components, so a parameter that
    #: all components have is shared, and the weights are a simplex without an index.
    component: "DensitySpec"
    #: The letter that counts the components, its size, and its place in each parameter.
    index: str
    size: str
    places: Mapping[str, int | None]
    #: Whether a parameter is shared by the classes, so that they must be fitted together.
    joint: bool
    #: Whether each parameter belongs to one component, or else to all that are fitted together.
    nested: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class DensitySpec(Spec):
    """A density for each class, joined by Bayes' rule."""

    family: ClassVar[str] = "density"

    #: The formula of each size that the author fixed.
    sizes: Mapping[str, Expr]
    parameters: tuple[Parameter, ...]
    #: Whether the author states that no feature is below 0.
    nonnegative: bool
    #: In order; one is `log_density`.
    density: tuple[Formula, ...]
    #: If the likelihood is maximised together with a `log_prior`, the formulas that lead to that.
    prior: tuple[Formula, ...]
    #: None if the parameters are estimated.
    bayes: Bayes | None
    update: Auto

    @cached_property
    def learned(self) -> tuple[Parameter, ...]:
        """What training finds: the parameters, or under a prior, the hyperparameters."""
        if self.bayes is None:
            return self.parameters
        used = names_in(*(f.body for f in (*self.bayes.prior, *self.bayes.predictive)))
        return tuple(
            Parameter(
                h.name, h.indices, h.shape, MATRIX if used & {*matrix_views(h.name)} else "real"
            )
            for h in self.bayes.hyperparameters
        )

    @cached_property
    def mixture(self) -> Mixture | None:
        try:
            return None if self.bayes or self.variant else _mixture(self)
        except NoMixture:
            return None

    @property
    def component(self) -> "DensitySpec":
        """What the kernels are made of. A density that is no mixture is its own only component."""
        return self.mixture.component if self.mixture else self

    @property
    def scoring(self) -> tuple[str, tuple[Formula, ...]]:
        """The name of the density that classifies, and the formulas that lead to it."""
        if self.bayes is None:
            return "log_density", self.density
        return "log_predictive", self.bayes.predictive


def matrix_views(name: str) -> tuple[str, str]:
    return f"inverse({name})", f"logdet({name})"


def split_view(view: str) -> tuple[str, str]:
    """`inverse(Sigma)` as the function and the name. A plain name has no function."""
    function, _, name = view.removesuffix(")").rpartition("(")
    return function, name


def _mixture(spec: DensitySpec) -> Mixture:
    views = {v: p for p in spec.parameters for v in (p.name, *matrix_views(p.name))}
    splitter = Splitter((*spec.density, *spec.prior), views)
    formulas, places, parameters = splitter.component(), {}, []
    for p in spec.parameters:
        own = {place for name, place in splitter.places.items() if views.get(name) is p}
        place = places[p.name] = own.pop()
        # A matrix or a simplex stays whole, unless it is the components' weights.
        whole = {MATRIX: 2, SIMPLEX: len(p.indices) > 1}.get(p.domain, 0)
        if own or (place is not None and place >= len(p.indices) - whole):
            raise NoMixture
        indices, sizes = without(p.indices, place), without(p.sizes, place)
        parameters.append(Parameter(p.name, indices, sizes, p.domain, shared=place is None))
    if splitter.axis.size == FEATURES or all(p.shared for p in parameters):
        raise NoMixture
    stated = {formula.name for formula in spec.density}
    component = replace(
        spec,
        variant="component",
        parameters=tuple(parameters),
        density=tuple(formula for formula in formulas if formula.name in stated),
        prior=tuple(formula for formula in formulas if formula.name not in stated),
    )
    joint = any(p.shared for p in spec.parameters)
    nested = not joint or all(p.shared == (places[p.name] is None) for p in spec.parameters)
    return Mixture(component, splitter.index, splitter.axis.size, places, joint, nested)


class _FeatureSizes(Sizes):
    def new_axis(self, letter: str, at: Place) -> Axis:
        if letter == "c":
            raise at.error(
                "`c` counts the classes, and a density is stated for one class",
                "Leave it out: each class gets its own parameters. Other indices count features.",
            )
        return Axis(self.of_letter.get(letter, FEATURES))

    def of_any(self, letter: str, at: Place) -> Axis:
        return self.new_axis(letter, at)


def check_classifies(document: Document, kind: str, unused: tuple[str, ...]) -> None:
    """What specs that need neither scores nor two-class strategies have in common."""
    if document["task"] != "multiclass":
        raise document["task"].error(
            f"a spec with {kind} has `task: multiclass`", "That serves two classes too."
        )
    for key in unused:
        if document.get(key):
            raise key_of(document, key).error(f"a spec with {kind} takes no `{key}`", "Remove it.")


def read_density(document: Document, common: dict[str, Any]) -> DensitySpec:
    has_prior = isinstance(document.get("criterion"), dict)
    conjugate = has_prior and "hyperparameters" in document["criterion"]
    unused = ("expect",) if conjugate else ("expect", "predict")
    check_classifies(document, "class densities", unused)
    block, owner = document["discriminant"], key_of(document, "discriminant")
    check_block(Density, block, owner)
    constants = replace(constant_scope(document["constants"]), sizes=_FeatureSizes())
    del constants.entries["n"]
    constants.absent["n"] = "Only a `posterior` sees the number of samples."
    stated = name_sizes(block.get("sizes", {}), constants)
    sizes = {name: constants.value(parse(text)) for name, text in stated.items()}
    scope = constants.copy()
    parameters = tuple(_parameter(key, text, scope) for key, text in block["parameters"].items())
    scope.entries["x"] = Entry((Axis(FEATURES),), _SAMPLE)
    density = scope.define_all(block, ["sizes", "x", "parameters"])
    _check_used(density, parameters, block, scope)
    bayes, prior = None, tuple[Formula, ...]()
    if has_prior:
        if shared := [key for key, text in block["parameters"].items() if "shared" in text]:
            raise shared[0].error("under a prior, each class has its own parameters")
        if conjugate:
            bayes = _read_bayes(document, scope)
        else:
            check_block(PosteriorMode, document["criterion"], key_of(document, "criterion"))
            prior = scope.without(_SAMPLE, _NO_SAMPLES).define_all(document["criterion"])
    elif document.get("criterion") != "likelihood":
        raise (key_of(document, "criterion") if "criterion" in document else owner).error(
            "class densities need `criterion: likelihood`, or a prior",
            "A prior is a `criterion` block with `log_prior`.",
        )
    return DensitySpec(
        **common,
        least_sizes=scope.sizes.finish(),
        sizes=sizes,
        parameters=parameters,
        nonnegative=block.get("x") == "nonnegative",
        density=density,
        prior=prior,
        bayes=bayes,
        update=Auto() if bayes else require_auto(document, _NO_RULE),
    )


def _parameter(key: Text, text: Text, scope: Scope) -> Parameter:
    head, words = parse_head(key), text.replace(",", " ").split()
    domain = "-".join(word for word in words if word != "shared")
    if domain not in DOMAINS:
        raise text.error(
            f"`{text}` is not a domain",
            did_you_mean(domain, DOMAINS)
            or f"Write one of {', '.join(DOMAINS)}, after `shared` if all classes have one value.",
        )
    bound: dict[str, Axis] = {}
    for letter in map(str, head.subscripts):
        bound = scope.bind(letter, bound, head.at)
    sizes = tuple(axis.size for axis in bound.values())
    if domain == MATRIX and not _ends_square(sizes):
        raise key.error(f"a {MATRIX} parameter ends in two indices of one size, as in `Sigma[i,j]`")
    if domain == SIMPLEX and not sizes:
        raise key.error(f"a {SIMPLEX} adds up to 1 over its last index, as in `P[m]`")
    _declare(scope, head, Entry(tuple(bound.values()), _PARAMETERS, "a parameter"), domain)
    return Parameter(head.name, tuple(bound), sizes, domain, "shared" in words)


def _ends_square(sizes: tuple[str, ...]) -> bool:
    return len(sizes) > 1 and sizes[-1] == sizes[-2]


def _declare(scope: Scope, head: Name, entry: Entry, domain: str) -> None:
    if "(" in head.name:
        raise head.at.error(f"`{head.name}` is not a name")
    scope.declare(head.name, entry, head.at)
    inverse, logdet = matrix_views(head.name)
    if domain == MATRIX:
        scope.entries |= {inverse: entry, logdet: replace(entry, axes=entry.axes[:-2])}
    else:
        scope.absent |= dict.fromkeys((inverse, logdet), f"It needs a `{MATRIX}` matrix.")


def _check_used(
    density: tuple[Formula, ...], parameters: tuple[Parameter, ...], block: Document, scope: Scope
) -> None:
    if not scope.entries["log_density"].inputs >= _SAMPLE:
        raise block["log_density"].error("`log_density` does not depend on `x`")
    used = {split_view(name)[1] for name in needed_for(density, "log_density")}
    for key, parameter in zip(block["parameters"], parameters, strict=True):
        if parameter.name not in used:
            raise key.error(f"`log_density` does not use the parameter `{parameter.name}`")
    if all(parameter.shared for parameter in parameters):
        raise key_of(block, "parameters").error(
            "no parameter differs between the classes, so nothing tells them apart"
        )


def _read_bayes(document: Document, density: Scope) -> Bayes:
    block, owner = document["criterion"], key_of(document, "criterion")
    check_block(Prior, block, owner)
    for key, model in (("update", Posterior), ("predict", Predictive)):
        if not isinstance(document.get(key), dict):
            raise owner.error(f"a prior needs `{key}` with `{next(iter(model.model_fields))}` too")
        check_block(model, document[key], key_of(document, key))

    scope = density.copy()
    # The density's helper formulas are its own; the other blocks may use their names again.
    scope.entries = {k: e for k, e in scope.entries.items() if e.meaning != "a formula"}
    scope.entries |= {"pi": Entry(), "d": Entry(), "x": density.entries["x"]}
    for name in POOLED:
        scope.declare(name, Entry((Axis(FEATURES),), _POOLED), Place(owner, 0))
    before = scope.without(_SAMPLE | _PARAMETERS, "A hyperparameter is set before any sample.")
    hyperparameters = tuple(before.formula(k, text) for k, text in block["hyperparameters"].items())
    for h in hyperparameters:
        entry = Entry(h.axes, meaning="a hyperparameter")
        _declare(scope, h.head, entry, MATRIX if _ends_square(h.shape) else "real")
    scope = scope.without(_POOLED, "Only the values of `hyperparameters` can use it.")

    of_parameters = scope.without(_SAMPLE, _NO_SAMPLES)
    prior = of_parameters.define_all(block, ["hyperparameters"])
    scope = scope.without(_PARAMETERS, "The parameters are unknown; use the hyperparameters.")
    posterior = _read_posterior(document["update"], hyperparameters, scope.copy())
    return Bayes(hyperparameters, prior, posterior, scope.define_all(document["predict"]))


def _read_posterior(
    update: Document, hyperparameters: tuple[Formula, ...], scope: Scope
) -> tuple[Formula, ...]:
    ranks = {h.name: len(h.indices) for h in hyperparameters}
    for view in (view for name in ranks for view in matrix_views(name)):
        scope.entries.pop(view, None)
        scope.absent[view] = "A `posterior` works element by element."
    scope.entries["n"] = Entry()
    scope.functions = FUNCTIONS | STATISTICS
    formulas = {}
    for key, text in update["posterior"].items():
        formula = scope.formula(key, text)
        if ranks.get(formula.name) != len(formula.indices):
            raise key.error(
                f"`{key}` is not a hyperparameter, or has other indices",
                did_you_mean(formula.name, ranks),
            )
        _check_statistics(formula.body, {*ranks, "n"})
        formulas[formula.name] = formula
    # One that is not listed stays as it is.
    return tuple(formulas.get(h.name, replace(h, body=h.head)) for h in hyperparameters)


def _check_statistics(node: Expr, varying: set[str]) -> None:
    if isinstance(node, Name) and node.name == "x":
        raise node.at.error("a posterior sees the samples through `mean(...)` and `cov(..., ...)`")
    if not (isinstance(node, Call) and node.function in STATISTICS):
        for child in children(node):
            _check_statistics(child, varying)
        return
    for argument in node.arguments:
        parts = list(walk(argument))
        letters = {s for p in parts if isinstance(p, Name) for s in p.subscripts if type(s) is str}
        nested = any(isinstance(p, Call) and p.function in STATISTICS for p in parts)
        letters -= {p.index for p in parts if isinstance(p, Reduction)}
        if nested or len(letters) > 1 or names_in(argument) & varying:
            raise argument.at.error(
                f"`{node.function}` takes a formula of x and constants, with one index at most",
                "For products of two features, write `cov(x[i], x[j])`.",
            )
