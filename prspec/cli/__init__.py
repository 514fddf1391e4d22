"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import os
import sys

import typer

from prspec.cli import (
    authoring,
    comparing,
    compiling,
    exporting,
    paths,
    predicting,
    tracing,
    training,
)
from prspec.cli.groups import ungrouped
from prspec.errors import PrspecError, TrainingError, ValidationError

app = typer.Typer(
    name="prspec",
    help="""A compiler for classifiers: formulas in YAML, derived gradients, validated kernels.

    \b
    prspec new mine
    prspec derive mine.yaml
    prspec train mine.yaml sample:iris --cv 5 --out mine.prspec
    prspec predict mine.prspec sample:iris
    """,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    compiling.build,
    compiling.derive,
    compiling.validate,
    training.train,
    predicting.predict,
    exporting.export,
    comparing.compare,
    comparing.search,
    paths.path,
    tracing.trace,
    authoring.new,
    authoring.schema,
):
    app.command()(ungrouped(command))
app.command("list")(authoring.list_specs)


def main() -> None:
    # Searching all of SymPy's and Numba's objects for garbage takes a fifth of a short command.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            # Equations fit no narrower encoding. Left unsaid, `errors` would become strict.
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        app(prog_name="prspec")
    except PrspecError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, ValidationError | TrainingError) else 2)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        print(f"error: {where}{error.strerror or error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("error: there is not enough memory for this spec and these data.", file=sys.stderr)
        sys.exit(1)
