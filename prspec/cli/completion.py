"""What the shell offers for an argument when Tab is pressed."""

import glob
from pathlib import Path

import typer

from prspec.errors import PrspecError


def specs(incomplete: str) -> list[str]:
    from prspec.language.library import shipped

    files = [path for path in _paths(incomplete) if path.endswith((".yaml", ".yml", "/"))]
    return [name for name in shipped() if name.startswith(incomplete)] + files


def data(incomplete: str) -> list[str]:
    from prspec.data import SAMPLE_NAMES

    samples = [f"sample:{name}" for name in SAMPLE_NAMES]
    return [name for name in samples if name.startswith(incomplete)] + _paths(incomplete)


def specs_and_data(incomplete: str) -> list[str]:
    return list(dict.fromkeys(specs(incomplete) + data(incomplete)))


def constants(ctx: typer.Context, incomplete: str) -> list[str]:
    from prspec.language import load_spec

    # While an option still waits for its value, the arguments before it are left unparsed.
    given = ctx.params.get("spec") or next(iter(ctx.args), "")
    try:
        spec = load_spec(given)
    except PrspecError:
        return []
    return [f"{name}=" for name in (*spec.constants, *spec.arrays) if name.startswith(incomplete)]


def _paths(incomplete: str) -> list[str]:
    found = glob.glob(glob.escape(incomplete) + "*")  # noqa: PTH207, since the prefix stays as typed
    return sorted(f"{path}/" if Path(path).is_dir() else path for path in found)
