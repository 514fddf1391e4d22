"""Formulas that compare two samples, `x` and `u`: kernels, windows and distances.

A family's reader calls `pair_scope`, then `read_pair_formulas`, and keeps the result in its spec:

    scope = pair_scope(document["constants"])
    formulas = read_pair_formulas(block, ["neighbours", "vote"], "distance", scope)
    ... least_sizes=scope.sizes.finish() ...

A `PairFormula` then names one value to compute for pairs. The modules called `pairwise` in
`compiler`, `kernels` and `verify` generate its kernel, run it on blocks of pairs, and check it.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from prspec.language.document import Document
from prspec.language.schema import key_of
from prspec.language.scope import RESERVED, Entry, Scope, constant_scope
from prspec.language.sizes import FEATURES
from prspec.language.source import Text
from prspec.language.syntax import Axis, Formula, needed_for

#: The inputs of whatever is computed from a sample, for `Scope.without`.
SAMPLES = frozenset({"x", "u"})


@dataclass(frozen=True)
class PairFormula:
    """One number for each pair of samples.

    The last of `formulas` is that number. It may be one that the family adds to the author's, as
    in `Formula("log_window", (), call("log", window.head))`.
    """

    #: The generated function's name, such as `distance_block`.
    function: str
    formulas: tuple[Formula, ...]

    @property
    def output(self) -> Formula:
        return self.formulas[-1]

    @cached_property
    def reads(self) -> set[str]:
        """The names that the output needs, directly or not."""
        return needed_for(self.formulas, self.output.name)


def pair_scope(constants: Iterable[Text], reserved: Collection[str] = ("K", "alpha")) -> Scope:
    """The constants, `pi`, `d`, `n`, and the two samples."""
    scope = constant_scope(constants, RESERVED | {"u", *reserved})
    for name in sorted(SAMPLES):
        scope.entries[name] = Entry((Axis(FEATURES),), frozenset([name]))
    scope.absent |= dict.fromkeys(
        ("z", "t", "label"), "Samples are compared without their targets."
    )
    scope.absent["y"] = "The two samples are `x[i]` and `u[i]`."
    return scope


def read_pair_formulas(
    block: Document, settings: Collection[str], output: str, scope: Scope
) -> tuple[Formula, ...]:
    """Check the keys of `block` other than `settings`: helper formulas, and last, `output`."""
    for key in block:
        if key not in settings and not isinstance(block[key], Text):
            raise key.error(f"`{key}` must be one formula")
    formulas = scope.define_all(block, settings)
    if formulas[-1].name != output:
        raise formulas[-1].at.error(
            f"nothing uses `{formulas[-1].name}`", f"Helper formulas go above `{output}`."
        )
    if missing := sorted(SAMPLES - scope.entries[output].inputs):
        raise key_of(block, output).error(
            f"`{output}` does not depend on `{missing[0]}`",
            "It compares two samples, `x[i]` and `u[i]`.",
        )
    return formulas
