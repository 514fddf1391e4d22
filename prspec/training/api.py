"""Names that have moved, until their last importers follow."""

from prspec.training.fitting import fit_by
from prspec.training.inputs import numbers

__all__ = ["fit_by", "numbers"]
