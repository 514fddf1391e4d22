"""Model files: all that predicting, or training on, needs. They hold no pickle and no code."""

from prspec.api.modelfile.contents import read, write
from prspec.api.modelfile.saved import SavedModel

__all__ = ["SavedModel", "read", "write"]
