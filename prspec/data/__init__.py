"""From data files to batches of rows, and from predictions back to a file."""

from prspec.data.dataset import Dataset, read_dataset, read_test_dataset
from prspec.data.encoder import Encoder
from prspec.data.output import write_predictions
from prspec.data.readers import read_table
from prspec.data.samples import SAMPLE_NAMES
from prspec.data.table import Table, Text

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
