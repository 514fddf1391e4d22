"""Check the specs that keep their samples: Parzen windows and nearest neighbours."""

from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import Field

from prspec.language import schema
from prspec.language.density import check_classifies
from prspec.language.document import Document
from prspec.language.model import Spec
from prspec.language.pairwise import SAMPLES, PairFormula, pair_scope, read_pair_formulas
from prspec.language.parser import parse
from prspec.language.schema import check_block, key_of
from prspec.language.scope import Entry
from prspec.language.source import Text
from prspec.language.syntax import Expr, Formula, call

_UNUSED = ("criterion", "update", "predict", "expect")


class Windows(schema.FormulaBlock):
    window: str = Field(description="The density at `x` that the sample `u` contributes.")


class Neighbours(schema.FormulaBlock):
    distance: str = Field(description="How far `x` is from the sample `u`.")
    neighbours: str = Field(description="How many of the nearest samples vote.")
    vote: str = Field("1", description="A neighbour's vote, as a formula in `distance`.")


@dataclass(frozen=True, kw_only=True, eq=False)
class WindowSpec(Spec):
    """A class's density is the mean of a window around each of its samples."""

    family: ClassVar[str] = "windows"

    #: In order; the last is `window`.
    formulas: tuple[Formula, ...]

    @property
    def pair(self) -> PairFormula:
        logarithm = Formula("log#window", (), call("log", self.formulas[-1].head))
        return PairFormula("log_window_block", (*self.formulas, logarithm))


@dataclass(frozen=True, kw_only=True, eq=False)
class NeighbourSpec(Spec):
    """The nearest samples vote."""

    family: ClassVar[str] = "neighbours"

    #: In order; the last is `distance`.
    formulas: tuple[Formula, ...]
    neighbours: Expr
    vote: Formula

    @property
    def pair(self) -> PairFormula:
        return PairFormula("distance_block", self.formulas)


def read_windows(document: Document, common: dict[str, Any]) -> WindowSpec:
    check_classifies(document, "a window", _UNUSED)
    block, scope = document["discriminant"], pair_scope(document["constants"])
    check_block(Windows, block, key_of(document, "discriminant"))
    formulas = read_pair_formulas(block, [], "window", scope)
    return WindowSpec(**common, least_sizes=scope.sizes.finish(), formulas=formulas)


def read_neighbours(document: Document, common: dict[str, Any]) -> NeighbourSpec:
    check_classifies(document, "neighbours", _UNUSED)
    block, scope = document["discriminant"], pair_scope(document["constants"])
    check_block(Neighbours, block, key_of(document, "discriminant"))
    constants = scope.without(SAMPLES, "Only `distance` sees the two samples.")
    formulas = read_pair_formulas(block, ["neighbours", "vote"], "distance", scope)
    for formula in formulas:
        constants.absent[formula.name] = (
            "Only constants, `n` and `d` can, and in `vote`, `distance`."
        )
    count = constants.value(parse(block["neighbours"]))
    constants.entries["distance"] = Entry()
    vote = constants.formula(Text("vote"), block.get("vote", Text("1")))
    return NeighbourSpec(
        **common, least_sizes=scope.sizes.finish(), formulas=formulas, neighbours=count, vote=vote
    )
