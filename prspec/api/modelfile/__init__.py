"""Model files: all that predicting, or training on, needs. They hold no pickle and no code."""

from prspec.api.modelfile.contents import SavedModel, read, write

__all__ = ["SavedModel", "read", "write"]
