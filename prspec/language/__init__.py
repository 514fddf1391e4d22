"""YAML and formulas to a checked syntax tree with source positions."""

from prspec.language.load import SpecLike, load_spec, load_stored
from prspec.language.model import Auto, Rule, Spec, WeightedSpec

__all__ = ["Auto", "Rule", "Spec", "SpecLike", "WeightedSpec", "load_spec", "load_stored"]
