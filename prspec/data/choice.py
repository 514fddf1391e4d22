"""What the user says of a source's columns, and the target if they name none."""

from collections.abc import Sequence
from dataclasses import dataclass

from prspec.data.bindings import Wanted, found, sources_of
from prspec.data.matching import find_column
from prspec.data.notes import Notes
from prspec.data.rules import Binding
from prspec.data.table import Origin
from prspec.errors import DataError
from prspec.language.schema import Domain
from prspec.wording import listed, quoted

TARGET_NAMES = ("label", "target", "class", "y")


@dataclass(frozen=True)
class Choice:
    """Columns are given by name or by number, counting from 1."""

    source: str
    target: str | None = None
    drop: Sequence[str] = ()
    regression: bool = False
    #: Categories exactly as typed, even if they look like numbers.
    categorical: Sequence[str] = ()
    #: Features even if they look like row ids, dates or free text, or have another use.
    keep: Sequence[str] = ()
    weights: str | None = None
    #: Their order.
    classes: Sequence[str] = ()
    #: More marks for a missing value.
    missing: Sequence[str] = ()
    encoding: str | None = None
    #: In place of `target`, the columns of a matrix: of flags, unless this is a `regression`.
    targets: Sequence[str] = ()
    #: The spec's columns.
    columns: Sequence[Wanted] = ()
    group: str | None = None
    #: Whether rows with a missing value are left out.
    complete: bool = False

    def find(self, wanted: Sequence[str], origin: Origin) -> list[str]:
        return [find_column(self.source, name, origin.names) for name in wanted]

    def weights_in(self, origin: Origin) -> str | None:
        return None if self.weights is None else self.find([self.weights], origin)[0]

    def group_in(self, origin: Origin) -> str | None:
        return None if self.group is None else self.find([self.group], origin)[0]

    def bindings_in(self, origin: Origin) -> tuple[Binding, ...]:
        return tuple(wanted.found_in(self.source, origin) for wanted in self.columns)

    def targets_in(self, origin: Origin) -> Binding | None:
        if not (names := found(self.source, self.targets, origin)):
            return None
        if len({*names}) < len(names):
            raise DataError("--target names a column twice.")
        domain: Domain = "real" if self.regression else "flag"
        return Binding(name="target", domain=domain, per_class=True, sources=names)

    def unwanted(self, origin: Origin) -> set[str | None]:
        """The columns that are neither features nor the target."""
        return {*self.find(self.drop, origin), self.weights_in(origin)}

    def in_other_use(self, origin: Origin) -> set[str | None]:
        """The columns that are features only if they are kept."""
        return {*sources_of(self.bindings_in(origin)), self.group_in(origin)}

    def target_in(self, origin: Origin, notes: Notes) -> str:
        if several := self.targets_in(origin):
            return several.sources[0]
        if self.target is not None:
            return self.find([self.target], origin)[0]
        unwanted = self.unwanted(origin).union(origin.index, self.in_other_use(origin))
        names = [name for name in origin.names if name not in unwanted] or origin.names
        named, last = [name for name in names if name.lower() in TARGET_NAMES], names[-1]
        if not named or last in named:
            return last
        # A passenger's class is as often a feature.
        if len(named) == 1 and (name := named[0]).lower() != "class":
            is_coordinate = name.lower() == "y" and {"x", "X"} & {*names}
            target, other = (last, name) if is_coordinate else (name, last)
            notes.add(
                f"Took {quoted(target)} for the target, and not {quoted(other)}; "
                "--target names another."
            )
            return target
        raise DataError(
            f"{self.source}: the target could be {listed(named)}, by name, or the last column, "
            f"{quoted(last)}. Say which with --target."
        )

    def texts(self, origin: Origin) -> list[str]:
        typed = self.find(self.categorical, origin)
        typed += filter(None, [self.group_in(origin)])
        return (
            typed if self.regression or self.targets else [*typed, self.target_in(origin, Notes())]
        )
