"""YAML and formulas to a checked syntax tree with source positions."""

from prspec.spec.load import SpecLike, load_spec, load_stored
from prspec.spec.model import Auto, Rule, Spec, WeightedSpec

__all__ = ["Auto", "Rule", "Spec", "SpecLike", "WeightedSpec", "load_spec", "load_stored"]
