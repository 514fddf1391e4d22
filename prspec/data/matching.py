"""Find columns: by the name that a user typed, or to match the file that a model learned from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from prspec.data.cells import unquoted
from prspec.data.table import Origin, Table
from prspec.data.units import check_unit
from prspec.errors import DataError, did_you_mean
from prspec.wording import counted, listed, quoted


def lookup(wanted: str, names: Sequence[str]) -> str | None:
    """The column of that name, or the only one that differs just in case or word breaks."""
    if wanted in names:
        return wanted
    close = [name for name in names if _fold(name) == _fold(wanted)]
    return close[0] if len(close) == 1 else None


def find_column(source: str, wanted: str, names: Sequence[str]) -> str:
    """The column with this name or, failing that, this number, counting from 1."""
    if (name := lookup(wanted, names)) is not None:
        return name
    if re.fullmatch("[0-9]{1,9}", wanted) and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    hint = did_you_mean(wanted, names) or f"Its columns are {listed(names, 20)}."
    raise DataError(f"{source} has no column {quoted(wanted)}. {hint}")


def _match_columns(
    source: str, found: Origin, trained: Origin, wanted: Sequence[str]
) -> dict[str, str]:
    """For each wanted column of the training file, its name in this file."""
    if found.has_header:
        # A column that was a column of its own in training cannot stand in for another.
        known = set(trained.names)
        present = set(found.names)
        spare = [name for name in found.names if name not in known]
        matches = {name: name if name in present else lookup(name, spare) for name in wanted}
        absent = [name for name, match in matches.items() if match is None]
        if not absent:
            return {name: match for name, match in matches.items() if match is not None}
        if trained.has_header:
            raise DataError(
                f"{source} lacks {counted(len(absent), 'column')} of the training data: "
                f"{listed(absent)}. {did_you_mean(absent[0], spare)}".strip()
            )
    unlabelled = [name for name in trained.names if name not in trained.target_names]
    needed = set(wanted)
    given = [name for name in found.names if name not in found.index]
    for order in (trained.names, unlabelled, [name for name in trained.names if name in needed]):
        if len(order) == len(given) and needed.issubset(order):
            by_place = dict(zip(order, given, strict=True))
            return {name: by_place[name] for name in wanted}
    raise DataError(
        f"{source} has {counted(len(given), 'column')} and the training data had "
        f"{len(trained.names)}, the target included. With no header in "
        f"{'the training data' if found.has_header else 'this file'}, they must match by position."
    )


@dataclass(frozen=True)
class Schema:
    """The columns that a model learned from, for finding them in other files."""

    origin: Origin
    wanted: Sequence[str]
    #: Those of them that are categories.
    texts: Sequence[str] = ()
    sparse: bool = False

    def keep_text(self, found: Origin) -> list[str]:
        """For a reader, so that the category 01 does not become 1."""
        try:
            matches = _match_columns("", found, self.origin, self.wanted)
        except DataError:
            return []  # Reported when the table is aligned.
        return [matches[name] for name in self.texts]

    def aligned(self, table: Table) -> Table:
        """The wanted columns of the table, under their names in the training data."""
        found = replace(table.origin, names=tuple(table.columns))
        if table.origin.target and table.origin.names == self.origin.names:
            found = replace(found, has_header=True)  # Rows of the training file itself.
        matches = _match_columns(table.source, found, self.origin, self.wanted)
        if self.origin.units is not None:
            units = dict(self.origin.units)
            for name in (name for name in matches if name not in self.texts):
                check_unit(table, matches[name], units.get(name, ""))
        columns = {name: table.columns[match] for name, match in matches.items()}
        return replace(table, columns=columns, origin=self.origin).blanked(self.origin.missing)

    def check_storage(self, table: Table) -> None:
        if self.sparse != (table.sparse is not None):
            kinds = ("a table", "a LIBSVM file")
            raise DataError(
                f"{table.source} is {kinds[not self.sparse]}, but the training data was "
                f"{kinds[self.sparse]}, so their features cannot be matched. "
                "Use one format for both."
            )


def _fold(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unquoted(name.strip()).casefold())
