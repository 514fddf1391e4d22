"""Sample weights count as repeats. Whether a spec's result depends on how many there are in all."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from prspec.errors import DataError
from prspec.kernels.interface import constant_vector
from prspec.language import Rule, Spec, WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.dual import DualSpec
from prspec.language.neighbours import WindowSpec
from prspec.language.primal import PrimalSpec
from prspec.language.syntax import Call, Expr, Mean, Name, Number, Reduction, children, names_in
from prspec.solvers.dual.stated import StatedDual
from prspec.training.build import kernels_of


def depends_on_total_weight(spec: Spec, constants: Mapping[str, float]) -> bool:
    """Whether multiplying every sample weight by one factor can change the model."""
    match spec:
        case WeightedSpec():
            return _criterion_depends(spec, constants)
        case DualSpec():
            return "n" in spec.kernel.reads or _dual_depends(spec, constants)
        case PrimalSpec():
            return "n" in spec.kernel.reads or _criterion_depends(spec.linear, constants)
        case DensitySpec():
            return bool(spec.bayes or spec.prior)  # the prior counts as so many samples
        case WindowSpec():
            return "n" in spec.pair.reads
    return True  # neighbours vote until their weights add up to k


def _criterion_depends(spec: WeightedSpec, constants: Mapping[str, float]) -> bool:
    """A minimum stays where it is if J is only scaled. A rule's steps do not."""
    rule = spec.rule
    if spec.grouped:
        return True
    if "total" in {
        f.body.reducer for f in (*spec.statistics, *spec.criterion) if isinstance(f.body, Mean)
    }:
        return True
    if "n" in spec.needed_for("g") or (rule and "n" in rule.reads | names_in(rule.stop)):
        return True
    if rule and ("grad" not in rule.reads or _only_rescales(spec, rule, constants)):
        return False
    degree = _Degree(spec, constants, {"n"})
    loss = degree.of(Name("loss"))
    terms = {loss + 1 if loss is not None and spec.reduce == "sum" else loss}
    if "penalty" in spec.formulas:
        terms.add(degree.of(Name("penalty")))
    whole = _common(terms)
    return whole is not None and (whole != 0 if rule else math.isnan(whole))


def _only_rescales(spec: WeightedSpec, rule: Rule, constants: Mapping[str, float]) -> bool:
    """As for the perceptron: shorter steps give shorter weights, which decide the same."""
    if spec.predict or rule.when or rule.stop or rule.state or "penalty" in spec.formulas:
        return False
    degree = _Degree(spec, constants, {"a", "grad", *(weight.name for weight in spec.weights)})
    from_zero = all(degree.of(weight.body) is None for weight in spec.weights)
    formulas = (Name("g"), Name("loss"), *(line.body for line in rule.lines))
    return from_zero and spec.task != "regression" and all(degree.of(f) == 1 for f in formulas)


@dataclass(frozen=True)
class _Degree:
    """A formula's degree of homogeneity in the `scaled` names."""

    spec: WeightedSpec
    constants: Mapping[str, float]
    scaled: set[str]

    def of(self, node: Expr) -> float | None:
        """NaN if it has none, and None if the formula is 0."""
        degrees = [self.of(child) for child in children(node)]
        match node, degrees:
            case Number(value), _:
                return 0 if value else None
            case Name(name), _ if name in self.spec.formulas:
                return self.of(self.spec.formulas[name].body)
            case Name(name), _:
                return None if self.constants.get(name) == 0 else float(name in self.scaled)
            case Call("*" | "/" as operator), [left, right]:
                if left is None or right is None:
                    return None
                return left + right if operator == "*" else left - right
            case Call("^", (_, Number(exponent))), [base, _]:
                return base and base * float(exponent)
            case Call("+" | "-" | "neg" | "abs" | "max" | "min"), _:
                return _common(set(degrees))
            case Reduction(reducer), [*_, body] if reducer != "logsumexp":
                return body
        return math.nan if any(degrees) else 0


def _common(degrees: set[float | None]) -> float | None:
    degrees = degrees - {None}
    return math.nan if len(degrees) > 1 else next(iter(degrees), None)


def _dual_depends(spec: DualSpec, constants: Mapping[str, float]) -> bool:
    """Compares the quadratic programs of one sample from each class, at two total weights."""

    def program(total: float) -> list[float]:
        values = constant_vector(spec, constants, total, 1)
        z, weight = np.array([-1.0, 1.0]), np.full(2, total / 2)
        stated = StatedDual(kernels_of(spec), values, z, weight).program
        return [*stated.target, *stated.ridge, *stated.lower, *stated.upper, stated.total or 0]

    try:
        return not np.allclose(program(1), program(1024), atol=0)
    except DataError:  # the constraints can be met at one total and not at the other
        return True
