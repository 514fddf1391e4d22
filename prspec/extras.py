"""Optional dependencies, imported on first use."""

import importlib
from types import ModuleType

from prspec.errors import PrspecError


class MissingExtraError(PrspecError, ImportError):
    """A feature needs a package that is not installed."""


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra `purpose` (such as "Reading a workbook") needs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise  # The extra is there but broken, and installing it again would not help.
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra. "
            f'Install it from prspec\'s source folder with: pip install ".[{extra}]"'
        ) from error
