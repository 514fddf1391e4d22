"""What the user says of a source's columns, and the target if they name none."""

from collections.abc import Sequence
from dataclasses import dataclass

from prspec.data.matching import find_column
from prspec.data.notes import Notes
from prspec.data.table import Origin
from prspec.errors import DataError
from prspec.wording import listed, quoted

TARGET_NAMES = ("label", "target", "class", "y")


@dataclass(frozen=True)
class Choice:
    """See `read_dataset`."""

    source: str
    target: str | None = None
    drop: Sequence[str] = ()
    regression: bool = False
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()
    weights: str | None = None
    classes: Sequence[str] = ()
    missing: Sequence[str] = ()
    encoding: str | None = None

    def find(self, wanted: Sequence[str], origin: Origin) -> list[str]:
        return [find_column(self.source, name, origin.names) for name in wanted]

    def weights_in(self, origin: Origin) -> str | None:
        return None if self.weights is None else self.find([self.weights], origin)[0]

    def unwanted(self, origin: Origin) -> set[str | None]:
        """The columns that are neither features nor the target."""
        return {*self.find(self.drop, origin), self.weights_in(origin)}

    def target_in(self, origin: Origin, notes: Notes) -> str:
        if self.target is not None:
            return self.find([self.target], origin)[0]
        unwanted = self.unwanted(origin).union(origin.index)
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
        return typed if self.regression else [*typed, self.target_in(origin, Notes())]
