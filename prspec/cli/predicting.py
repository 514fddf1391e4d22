"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

from prspec.cli import common, destinations, large


def predict(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A file from `train --out` or prspec.save_model."),
    ],
    data: common.DataArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: standard output.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add each class's probability.")
    ] = False,
    scores: Annotated[bool, typer.Option("--scores", help="Add the scores, g.")] = False,
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Ignore a column, where they are matched by position."),
    ] = None,
    columns: common.Columns = None,
    missing: common.Missing = None,
    encoding: common.Encoding = None,
    stream: large.Stream = None,
) -> None:
    """Predict with a saved model.

    Writes CSV: a header, then a row for each row of the data, with the label first.

    \b
    prspec predict model.prspec new.csv
    prspec predict model.prspec new.xlsx --probabilities --out predictions.csv
    """
    from prspec.api import modelfile
    from prspec.api.experiment.prediction import Predictor

    predictor = Predictor(modelfile.read(model), probabilities, scores, columns or ())
    if out:
        destinations.check(out, inputs=[model, data])
    streamed = large.is_streamed(data, stream, encoding)
    with large.termination_interrupts(), destinations.text_output(out) as output:
        common.tell(
            "note", predictor.write(output, data, drop or (), streamed, encoding, missing or ())
        )
