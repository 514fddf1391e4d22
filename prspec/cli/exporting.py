"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from prspec.cli import common, completion, destinations


def export(
    source: Annotated[
        str,
        typer.Argument(
            metavar="MODEL|SPEC",
            help="A model file, or for a loss, a spec.",
            autocompletion=completion.specs,
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .onnx, .c or .py.")],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="The default of a loss's constant."),
    ] = None,
) -> None:
    """Write a fitted model as ONNX or C99, or a spec's loss for NumPy, JAX and PyTorch.

    \b
    prspec export model.prspec --out model.onnx
    prspec export model.prspec --out model.c
    prspec export focal --out focal.py --set gamma=1.5
    """
    from prspec.api import export as exports
    from prspec.api import modelfile
    from prspec.language import library

    destinations.check(out, inputs=[source])
    is_model = source not in library.shipped() and not source.lower().endswith((".yaml", ".yml"))
    if is_model and out.suffix.lower() == ".py" and Path(source).suffix != ".prspec":
        is_model = Path(source).is_file()
    given = modelfile.read(Path(source)) if is_model else source
    verdict = exports.export(given, out, common.Shared(settings=settings).constants)
    print(f"Wrote {out}. {verdict}")
