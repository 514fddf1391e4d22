"""Array constants on a table, whose features and classes have names."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from prspec.data import Encoder
from prspec.data.cells import match_values
from prspec.data.matching import lookup
from prspec.errors import DataError, did_you_mean
from prspec.kernels.constants import given_arrays
from prspec.language import Spec, WeightedSpec
from prspec.language.primal import with_weights
from prspec.language.sizes import CLASSES, FEATURES, TERMS
from prspec.language.source import composed
from prspec.language.syntax import unparse
from prspec.training.problems import constants_for
from prspec.wording import listed, quoted

#: Constants by name, and elements of arrays by keys such as `factor[age]`.
Settings = Mapping[str, object]


def name_in(key: str) -> str:
    return composed(key.partition("[")[0].strip())


def checked(spec: Spec, settings: Settings) -> dict[str, object]:
    """Every plain constant, and the settings of arrays, which must wait for the data."""
    of_arrays = {key: value for key, value in settings.items() if name_in(key) in spec.arrays}
    for key, value in settings.items():
        if name_in(key) in spec.constants and ("[" in key or isinstance(value, list)):
            raise DataError(f"the constant `{name_in(key)}` is one number, and no array")
    plain = {name_in(key): value for key, value in settings.items() if key not in of_arrays}
    return {**spec.constants_with(plain), **of_arrays}


def placed(
    spec: Spec, settings: Settings | None, encoder: Encoder, classes: Sequence[str]
) -> dict[str, object]:
    """With whole arrays in place of the settings of their elements."""
    given = {key: value for key, value in (settings or {}).items() if "[" not in key}
    if not (elements := {k: v for k, v in (settings or {}).items() if "[" in k}):
        return given
    spec = with_weights(spec)
    spec = with_weights(spec)
    assert isinstance(spec, WeightedSpec)
    classes = classes or encoder.schema.origin.target_names
    whole = constants_for(spec, given, len(encoder.feature_names), len(classes))
    for key, value in elements.items():
        formula, array = spec.arrays[name := name_in(key)].formula, np.asarray(whole[name])
        found = re.fullmatch(r"[^[]*\[(.*)\]", key)
        parts = found[1].split(",", array.ndim - 1) if found else []
        if len(parts) != array.ndim or isinstance(value, list):
            head = unparse(formula.head)
            raise DataError(f"{quoted(key)} must set elements of `{head}` to one number")
        axes = zip(parts, formula.shape, array.shape, strict=True)
        places = (_places(spec, p.strip(), size, n, encoder, classes) for p, size, n in axes)
        array[np.ix_(*places)] = np.asarray(value)
        given[name] = array
    return given


def _features(spec: Spec, size: str, encoder: Encoder) -> list[tuple[str, str]]:
    """Along an axis that follows the features: the name of each place, and of its column."""
    own = [(name, rule.name) for rule in encoder.rules.columns for name in rule.feature_names]
    own = own or [(name, name) for name in encoder.feature_names]
    if size == TERMS and isinstance(spec, WeightedSpec) and spec.features.augmented:
        return [("constant", "constant"), *own]
    return own if size == FEATURES else []


def _places(
    spec: Spec, wanted: str, size: str, length: int, encoder: Encoder, classes: Sequence[str]
) -> list[int]:
    if features := _features(spec, size, encoder):
        names = list(dict.fromkeys(name for pair in features for name in pair[::-1]))
        name, kind = lookup(wanted, names), "feature"
        places = [place for place, pair in enumerate(features) if name in pair]
    else:
        names = list(classes) if size == CLASSES else [*map(str, range(length))]
        kind = "class or target" if size == CLASSES else "place in the array"
        places = [place for place in match_values([wanted], names) if place >= 0]
    if not places:
        advice = did_you_mean(wanted, names) or f"There are {listed(names)}."
        raise DataError(f"{quoted(wanted)} is no {kind}. {advice}")
    return places


def for_fold(spec: Spec, constants: Settings | None, whole: Encoder, fold: Encoder) -> Settings:
    """A fold may lack a category. Its arrays then lack that feature's values."""
    result = dict(constants or {})
    for name, constant in spec.arrays.items():
        array = np.asarray(given_arrays(spec, constants).get(name, 0.0))
        if array.ndim != len(constant.formula.axes):
            continue
        for axis, size in enumerate(constant.formula.shape):
            before, after = _features(spec, size, whole), _features(spec, size, fold)
            if before != after and len(before) == array.shape[axis]:
                places = {key: place for place, pair in enumerate(before) for key in pair[::-1]}
                kept = [places.get(feature, places[column]) for feature, column in after]
                result[name] = array = array.take(kept, axis)
    return result
