"""The formulas that a `predict` block implies."""

from prspec.language.model import WeightedSpec
from prspec.language.syntax import Formula, call, number


def prediction_outputs(spec: WeightedSpec) -> tuple[Formula, ...]:
    """What a model predicts: a value, or the classes' log probabilities.

    Logarithms, and 1 - p as a formula of its own, keep their digits where p rounds to 0 or 1.
    """
    if not spec.predict:
        return ()
    stated = spec.predict[-1]
    if spec.task == "regression":
        return (Formula("value#out", stated.indices, stated.head, stated.axes),)
    positive = Formula("probability#log", stated.indices, call("log", stated.head), stated.axes)
    if spec.task == "multiclass":
        return (positive,)
    complement = call("log", call("-", number(1), stated.head))
    return Formula("probability#log_not", stated.indices, complement, stated.axes), positive


def prediction_formulas(spec: WeightedSpec) -> tuple[Formula, ...]:
    return (*spec.predict, *prediction_outputs(spec))
