"""The errors that a user can cause. Each message names the cause and, where it can, the fix."""

import difflib
import operator
from collections.abc import Iterable
from typing import SupportsIndex


class PrspecError(Exception):
    """Base of every error that prspec raises on purpose."""


class SpecError(PrspecError):
    """A spec is malformed, or asks for something that its formulas cannot give."""

    def _render_traceback_(self) -> list[str]:
        """For IPython. The place that matters is in the spec, and the message shows it."""
        return [f"SpecError: {self}"]


class DataError(PrspecError, ValueError):
    """The data, a model file or an argument cannot be used."""


class RowError(DataError):
    """About one row of X, whose number takes the place of `{row}` in the template."""

    def __init__(self, template: str, row: SupportsIndex) -> None:
        super().__init__(template, row)
        self._template, self.row = template, operator.index(row)

    def at(self, row: int) -> str:
        """The message, for a caller that knows the row by another number."""
        return self._template.replace("{row}", str(row))

    def __str__(self) -> str:
        return self.at(self.row)


class ValidationError(PrspecError):
    """Generated code, or an `expect` entry, disagrees with the spec's formulas."""


class TrainingError(PrspecError):
    """A run could not go on."""


class TrainingWarning(UserWarning):
    """A run ended with usable weights, but not as hoped."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suggestion such as "Did you mean `sigmoid`?", or nothing if no known word is close."""
    by_lower_case = {name.lower(): name for name in known if name != word}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f"Did you mean `{by_lower_case[close[0]]}`?" if close else ""
