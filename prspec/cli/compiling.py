"""The commands that take a spec alone: build, derive and validate."""

import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prspec.cli import completion
from prspec.cli.common import SpecArgument, print_table
from prspec.errors import SpecError, ValidationError
from prspec.wording import counted

if TYPE_CHECKING:
    from prspec.kernels.module import Verdict

_GENERATED = Path("generated")


class Format(StrEnum):
    text = "text"
    latex = "latex"
    markdown = "markdown"
    json = "json"
    html = "html"


def build(
    specs: Annotated[
        list[str],
        typer.Argument(
            metavar="SPEC...", help="YAML files or names.", autocompletion=completion.specs
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = _GENERATED,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail if a file is out of date.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Also the kernels for sparse rows, Hessians and the rest.")
    ] = False,
) -> None:
    """Derive the equations, generate the kernels and validate them.

    \b
    prspec build specs/perceptron.yaml
    prspec build --check specs/*.yaml
    """
    from prspec.compiler.stages import update_lines
    from prspec.language import load_spec
    from prspec.training import build as compiler

    loaded = {compiler.module_path(spec, out): spec for spec in map(load_spec, specs)}
    if len(loaded) < len({load_spec(spec).digest for spec in specs}):
        raise SpecError("two of these specs have the same name, and would share one file")
    if check:
        for spec in loaded.values():
            compiler.check_expectations(spec)
        stale = [
            path
            for path, spec in loaded.items()
            if compiler.read_module(path) != compiler.source_of(spec, everything=everything)
        ]
        if stale:
            command = "prspec build --all" if everything else "prspec build"
            raise ValidationError(f"out of date: {', '.join(map(str, stale))}. Run `{command}`.")
        print(f"Up to date: {counted(len(loaded), 'generated file')}.")
        return
    for spec in loaded.values():
        verdicts = compiler.validate(spec, everything=everything)
        print(f"{spec.name}: wrote {compiler.write_module(spec, out, everything=everything)}\n")
        print("".join(f"  {line}\n" for line in update_lines(spec)))
        _print_verdicts(verdicts)
        if len(loaded) > 1:
            print()


def derive(
    spec: SpecArgument,
    format: Annotated[Format, typer.Option(help="How to write the equations.")] = Format.text,
) -> None:
    """Show the derivation, from the discriminant to the update.

    \b
    prspec derive specs/perceptron.yaml
    prspec derive focal --format latex > focal.tex
    """
    from prspec.language import load_spec
    from prspec.report import derivation

    print(derivation(load_spec(spec), format.value).rstrip("\n"))


def validate(
    spec: SpecArgument,
    module: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: generated/<name>.py. The file is run."),
    ] = None,
) -> None:
    """Check a generated file against the spec's formulas.

    Every kernel in it is checked, as it is on disk.

    \b
    prspec validate perceptron --module generated/perceptron.py
    """
    from prspec.language import load_spec
    from prspec.training import build as compiler

    loaded = load_spec(spec)
    path = module or compiler.module_path(loaded, _GENERATED)
    source = compiler.read_module(path)
    if source is None:
        raise SpecError(f"there is no file {path}. Run `prspec build` first, or give --module.")
    verdicts = compiler.validate_source(loaded, source)
    print(f"{loaded.name}: {path}\n")
    _print_verdicts(verdicts)


def _print_verdicts(verdicts: "list[Verdict]") -> None:
    rows = [["Checked against the formulas in high precision", "probes", "worst error", ""]]
    for verdict in verdicts:
        limited = f"accurate only within ±{verdict.limit:g}" if verdict.limit < math.inf else ""
        rows.append([verdict.subject, str(verdict.probes), f"{verdict.worst_error:.1e}", limited])
    print_table(rows, indent="  ")
    worst = max(verdict.worst_error for verdict in verdicts)
    print(f"\nValidated: the worst relative error is {worst:.1e}, and the limit is 1e-9.")
    for note in filter(None, (verdict.note for verdict in verdicts)):
        print(note)
    if (limit := min(verdict.limit for verdict in verdicts)) < math.inf:
        print(
            f"Beyond ±{limit:g}, float64 loses digits in these formulas. A run stops with an "
            "error if a value, such as a score, leaves the range of a kernel that it uses."
        )
