"""Break a printed formula into lines, at the signs that bind most loosely."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Break(NamedTuple):
    #: Where the next line would start.
    at: int
    #: The number of brackets around it, and a half more within a product.
    depth: float


def broken(
    text: str, breaks: Sequence[Break], width: float, measure: Callable[[str], float] = len
) -> list[str]:
    """Lines of at most `width`, except where there is no place to break."""
    lines, start = [], 0
    while measure(text[start:]) > width and (later := [b for b in breaks if b.at > start]):
        fitting = []
        for place in later:
            if (used := measure(text[start : place.at])) > width:
                break
            # A line that is nearly empty is worse than a break one bracket further in.
            fitting.append((place.depth + 2 * (used < width / 3), -place.at))
        end = -min(fitting)[1] if fitting else later[0].at
        lines.append(text[start:end].rstrip())
        start = end
    return [*lines, text[start:]]
