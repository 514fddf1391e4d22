"""What training is for every family: class weights, priors, costs and the total weight."""

from dataclasses import replace
from functools import partial

import numpy as np

from prspec.arrays import Floats
from prspec.data.source import InMemory, Source
from prspec.errors import DataError
from prspec.language import Spec, WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.primal import with_weights
from prspec.training.families import family_of
from prspec.training.inputs import check_target, check_weights, check_width, class_factors, numbers
from prspec.training.predicting import need_probabilities
from prspec.training.records import Fitted, Options

#: Weights that were made to add up to 1 stay below this, even after rounding to a few digits.
_NORMALISED_TOTAL = 1.01


def streams(spec: Spec) -> bool:
    """Whether training is a sum over samples, and so can take them batch by batch."""
    return isinstance(spec, WeightedSpec | DensitySpec) and not spec.grouped


def check_streams(spec: Spec) -> None:
    if not streams(spec):
        raise DataError(
            f"`{spec.name}` compares samples with one another, so training it needs them all in "
            "one memory: it can be neither streamed nor distributed. Train it on a sample, or "
            "use a loss of single rows or a parametric density. Its predictions do stream."
        )


def fit(spec: Spec, source: Source, options: Options, previous: Fitted | None = None) -> Fitted:
    """Train from the start, or go on from `previous` with more data."""
    if not isinstance(source, InMemory):
        check_streams(spec)
    elif options.average:
        raise DataError("averaging applies to data in blocks: a streamed file, or Dask's")
    if not source.width:
        raise DataError("there are no features to learn from")
    if options.class_weight is not None:
        source = source.class_weighted(class_factors(spec, options.class_weight, source))
    check_weights(source)
    if spec.task == "multilabel":
        source.without_features().fold(partial(check_target, spec))
    else:
        check_target(spec, source.census.examples)
    labels, census = source.labels, source.census
    totals, total = census.totals if labels else np.empty(0), float(census.totals.sum())
    if previous is not None:
        check_width(previous, source.width)
        totals, total = totals + previous.class_totals, total + previous.total_weight
    if labels and np.count_nonzero(totals) < 2 and not options.in_pieces:
        only = labels[int(totals.argmax())]
        raise DataError(f"there is only one class ({only}); training needs at least two classes")
    priors, costs = _priors(spec, options, len(totals)), _costs(spec, options, len(totals))
    if options.checkpoint:
        options.checkpoint.checkpoint.begin(spec, vars(options), source.fingerprint)
    fitted = family_of(spec).fit(spec, source, options, previous)
    fitted = replace(fitted, total_weight=total, class_totals=totals, priors=priors, costs=costs)
    fitted.report.warnings[:0] = _idle_options(spec, options)
    if total <= _NORMALISED_TOTAL and census.rows > 1:
        fitted.report.warnings[:0] = _normalised_weights(fitted)
    return fitted


def _normalised_weights(fitted: Fitted) -> list[str]:
    from prspec.training.repeats import depends_on_total_weight

    if not depends_on_total_weight(fitted.spec, fitted.constants):
        return []
    return [
        f"Sample weights count as repeats, and these add up to {fitted.total_weight:.3g}, so all "
        f"the rows together count as one sample at most. The result of `{fitted.spec.name}` "
        "depends on that total. If the weights are only relative, scale them to a mean of 1."
    ]


def _idle_options(spec: Spec, options: Options) -> list[str]:
    """Warnings, not errors: a search over several specs may give them all the same options."""
    spec = with_weights(spec)
    rule, idle = spec.rule if isinstance(spec, WeightedSpec) else None, []
    if options.order is not None and rule is None:
        idle.append(f"`order` has no effect: `{spec.name}` has no rule that visits the samples.")
    if options.batch_size is not None and not (rule and rule.protocol == "mini-batch"):
        idle.append(f"`batch_size` has no effect: `{spec.name}` has no `mini-batch` rule.")
    if options.precision == "float32" and not isinstance(spec, WeightedSpec):
        idle.append(f"`precision` has no effect: `{spec.name}` has no weights, and uses float64.")
    return idle


def _need_classes(spec: Spec, option: str) -> None:
    need_probabilities(spec, option)
    if not spec.has_classes:
        raise DataError(f"{option} is not supported for `multilabel`, whose labels are no classes")


def _priors(spec: Spec, options: Options, classes: int) -> Floats | None:
    if options.priors is None:
        return None
    _need_classes(spec, "`priors`")
    priors = numbers(options.priors, (classes,), "priors", least=0)
    if abs(priors.sum() - 1) > 1e-6:
        raise DataError(f"priors must sum to 1, not {priors.sum():g}")
    return priors


def _costs(spec: Spec, options: Options, classes: int) -> Floats | None:
    if options.costs is None:
        return None
    _need_classes(spec, "`costs`")
    return numbers(options.costs, (classes, classes), "costs")
