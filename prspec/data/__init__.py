"""From data files to batches of rows, and from predictions back to a file."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prspec.data.dataset import Dataset, read_dataset, read_test_dataset
    from prspec.data.encoder import Encoder
    from prspec.data.output import write_predictions
    from prspec.data.readers import read_table
    from prspec.data.samples import SAMPLE_NAMES
    from prspec.data.table import Table, Text

#: Imported on first use: training on arrays needs batches, and none of the readers.
_MODULES = "table", "samples", "output", "readers", "encoder", "dataset"

__all__ = [
    "SAMPLE_NAMES",
    "Dataset",
    "Encoder",
    "Table",
    "Text",
    "read_dataset",
    "read_table",
    "read_test_dataset",
    "write_predictions",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (importlib.import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(vars(module)[name] for module in modules if name in vars(module))
