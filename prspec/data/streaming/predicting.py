"""Predictions for a source of any length."""

from collections.abc import Sequence
from typing import TextIO

from prspec.api.experiment.prediction import Predictor
from prspec.data import write_predictions
from prspec.data.streaming.dataset import slices_of
from prspec.data.streaming.notes import Notes
from prspec.data.streaming.tables import tables
from prspec.training.partitioned.api import rows_at_once


def write_streamed(
    stream: TextIO, predictor: Predictor, source: str, drop: Sequence[str] = ()
) -> list[str]:
    """Write each piece's predictions while the next is parsed. Returns the notes."""
    notes, done = Notes(), 0
    for table, _ in tables(source, predictor.keep_text(drop)):
        notes.add(table.notes)
        table = predictor.without(table, drop)
        for some in slices_of(table, rows_at_once(predictor.model.fitted)):
            said: list[str] = []
            columns = predictor.columns(some, said)
            write_predictions(stream, None if done else predictor.header, columns)
            notes.add(said)
            done += len(some)
    return list(notes)
