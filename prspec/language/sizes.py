"""Work out the size of every index, and note the reads whose range the data must decide."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from prspec.language.source import Place
from prspec.language.syntax import (
    Axis,
    Call,
    Expr,
    Name,
    Number,
    Size,
    children,
    names_in,
    unparse,
    walk,
)
from prspec.language.unsupported import LOOKUPS

#: The sizes that come from the data: features, mapped features, and classes or targets.
FEATURES, TERMS, CLASSES = "d", "n_terms", "n_classes"


@dataclass(frozen=True)
class Access:
    """One subscript of a read. It must lie on `axis` wherever the `guards` may hold."""

    read: Name
    position: Expr
    axis: Axis
    letters: Mapping[str, Axis]
    guards: tuple[Expr, ...]


@dataclass
class Sizes:
    """What all the scopes of a spec learn about sizes."""

    #: The size of each letter that `sizes` fixes.
    of_letter: dict[str, str] = field(default_factory=dict)
    #: Axes that must turn out to have a size, each with the index that has it.
    wanted: list[tuple[Axis, str, Place]] = field(default_factory=list)
    #: Fixed subscripts, as in `x[3]`.
    positions: list[tuple[Axis, int, Name]] = field(default_factory=list)
    #: Computed subscripts, and letters that index an array of another size.
    computed: list[Access] = field(default_factory=list)
    #: Whether the family checks those. It must say so before it reads its formulas.
    takes_computed: bool = False
    _bounded: list[tuple[str, Access]] = field(default_factory=list)
    _unbound: list[tuple[Axis, str, Place]] = field(default_factory=list)

    def new_axis(self, letter: str, at: Place) -> Axis:
        axis = Axis(self.of_letter.get(letter))
        self.wanted.append((axis, letter, at))
        return axis

    def of_any(self, letter: str, at: Place) -> Axis:
        """For `size(letter)` where the letter is not in use: the size that it has elsewhere."""
        self._unbound.append((axis := Axis(self.of_letter.get(letter)), letter, at))
        return axis

    def meet(self, letter: str, access: Access) -> None:
        """A letter takes the size of what it indexes, unless a condition bounds it."""
        tests = (part for guard in access.guards for part in walk(guard) if isinstance(part, Call))
        orders = (test for test in tests if test.function in ("<", "<=", ">", ">="))
        own = access.letters[letter]
        if self.takes_computed and letter in names_in(*orders):
            self._bounded.append((letter, access))
        elif not own.join(access.axis):
            raise access.read.at.error(
                f"`{letter}` counts {self.describe(own.size)}, "
                f"but here `{access.read.name}` needs it to count {self.describe(access.axis.size)}"
            )

    def settle(self) -> None:
        """Letters under a bound take a size only if nothing else has given them one."""
        for letter, access in self._bounded:
            if not access.letters[letter].join(access.axis):
                self.computed.append(access)
        self._bounded.clear()

    def finish(self) -> dict[str, tuple[int, str]]:
        """Check that no size is open. Returns each size's least value, with the read needing it."""
        self.settle()
        if self.computed and not self.takes_computed:
            raise self.computed[0].read.at.error(
                "a computed subscript is not supported here",
                "Only a spec with `weights` has them. Use an index letter or a whole number.",
            )
        # A letter that stands only in computed subscripts takes its size from its other uses.
        in_positions = names_in(*(access.position for access in self.computed))
        for axis, letter, at in (*(w for w in self.wanted if w[1] in in_positions), *self._unbound):
            sizes = {other.size for other, same, _ in self.wanted if same == letter and other.known}
            if not axis.known and len(sizes) > 1:
                raise at.error(
                    f"`{letter}` counts {' and '.join(sorted(map(self.describe, sizes)))} "
                    "elsewhere, so its size here is ambiguous",
                    "Give each size a letter of its own.",
                )
            if not axis.known and sizes:
                axis.join(Axis(sizes.pop()))
        for axis, letter, at in (*self.wanted, *self._unbound):
            if not axis.known:
                raise at.error(
                    f"nothing says how many values the index `{letter}` takes",
                    f"Use it to index something of known size, or add `{letter}` under `sizes`.",
                )
        ordered = sorted(self.positions, key=lambda use: use[1])
        return {axis.size: (position + 1, unparse(read)) for axis, position, read in ordered}

    def describe(self, size: str) -> str:
        fixed = {FEATURES: "the features x", TERMS: "the mapped features y", CLASSES: "the classes"}
        letters = (letter for letter, name in self.of_letter.items() if name == size)
        return fixed.get(size) or f"the values of `{next(letters, size)}`"


def check_affine(position: Expr, letters: Collection[str], constants: Collection[str]) -> None:
    """A subscript is a sum of letters and whole numbers, each times a whole number."""
    match position:
        case Size():
            return
        case Number(value) if value.denominator == 1 and value < 2**31:
            return
        case Name(name, ()) if name in letters or name in constants:
            return
        case Call("+" | "-" | "neg" | "*" as operator, operands):
            moving = [operand for operand in operands if names_in(operand) & {*letters}]
            if operator != "*" or len(moving) < 2:
                for operand in children(position):
                    check_affine(operand, letters, constants)
                return
    advice = (
        "A subscript is a sum of index letters, `label`, whole numbers and constants, each times "
        "a whole number or a constant."
    )
    if isinstance(position, Name):
        advice = LOOKUPS
    raise position.at.error(f"`{unparse(position)}` is not supported in a subscript", advice)
