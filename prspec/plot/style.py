"""Colours, legends, and users' text, which Matplotlib must not read as markup."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from prspec.errors import DataError
from prspec.wording import printable

#: Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A"]
_COLOURS += ["#8C564B", "#999933", "#555555"]
_MARKERS = "o^sDvP<X>*p"
DASHES = ("-", "--", "-.", ":")
INK = "#222222"
#: Keywords for any text that a user wrote.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LEGEND_ROWS = 16

Entry = tuple[Artist, str]
#: Keywords that style an artist.
Look = dict[str, Any]


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(7.2, 4.6), layout="constrained").add_subplot()


def colour(place: int) -> Any:
    if place < len(_COLOURS):
        return _COLOURS[place]
    return colormaps["turbo"](place * 0.618 % 1)


def tint(shade: Any, strength: float = 0.17) -> Any:
    return tuple(1 - strength * (1 - np.array(to_rgb(shade))))


def marker(place: int) -> str:
    return _MARKERS[place % len(_MARKERS)]


def plain(text: object, longest: int = 32) -> str:
    """On one line, and cut in the middle: long names often differ only at the end."""
    line = printable(str(text))
    half = longest // 2
    return line if len(line) <= longest else f"{line[: half - 1]}…{line[-half:]}"


def shortened(names: Sequence[str], longest: int) -> list[str]:
    """Each name as `plain` gives it, but no shorter than it takes to tell them apart."""
    whole = set(map(printable, names))
    while len({plain(name, longest) for name in whole}) < len(whole):
        longest += 8
    return [plain(name, longest) for name in names]


def label(ax: Axes, x: str, y: str, note: str = "") -> None:
    ax.set_xlabel(plain(x, 64), **LITERAL)
    ax.set_ylabel(plain(y, 52), **LITERAL)
    if note:  # on the left, which leaves the middle title to the caller
        ax.set_title(note, loc="left", fontsize="small", color="#555555", **LITERAL)


def name_ticks(axis: Any, names: Sequence[str], most: int = 30) -> None:
    places = range(0, len(names), -(-len(names) // most))
    shown = shortened([names[place] for place in places], 26 if axis.axis_name == "x" else 40)
    style: Look = {"fontsize": "small"} if len(shown) > 12 else {}
    if axis.axis_name == "x" and len(shown) * max(map(len, shown)) > 36:
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        style |= slanted if len(shown) <= 16 else {"rotation": 90}
    axis.set_ticks(places, shown, **style, **LITERAL)


def key(**style: Any) -> Line2D:
    """A line or marker that appears only in the legend."""
    return Line2D([], [], **{"color": INK, **style})


def legend(ax: Axes, entries: Sequence[Entry]) -> None:
    """Add to the axes' legend, so that plots can be overlaid."""
    texts = shortened([text for _, text in entries], 44)
    known: list[tuple[Any, str]] = [(e[0], text) for e, text in zip(entries, texts, strict=True)]
    if old := ax.get_legend():
        earlier = zip(old.legend_handles, (text.get_text() for text in old.texts), strict=True)
        known[:0] = [(handle, text) for handle, text in earlier if text not in texts]
    if not known:
        return
    # Beside the axes it covers nothing, but only a layout engine makes room there.
    beside = ax.figure.figure.get_layout_engine() is not None
    place: Look = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    # Matplotlib drops a label that starts with an underscore, so the text goes in afterwards.
    box = ax.legend(
        [handle for handle, _ in known],
        ["-"] * len(known),
        fontsize="small",
        ncols=-(-len(known) // _LEGEND_ROWS),
        **({**place, "frameon": False} if beside else {}),
    )
    for text, (_, words) in zip(box.texts, known, strict=True):
        text.set(text=words, **LITERAL)


def named(
    items: Sequence[Any], name_of: Callable[[Any], tuple[str, Mapping[str, float]]]
) -> list[tuple[str, Any]]:
    """Things to overlay, given one by one, in a list, or as one mapping from their names."""
    if len(items) == 1 and isinstance(items[0], Mapping):
        pairs = [(str(name), item) for name, item in items[0].items()]
    else:
        items = items[0] if len(items) == 1 and isinstance(items[0], list | tuple) else items
        names = _distinct([name_of(item) for item in items])
        pairs = list(zip(names, items, strict=True))
    if not pairs:
        raise DataError("there is nothing to plot")
    return pairs


def _distinct(described: list[tuple[str, Mapping[str, float]]]) -> list[str]:
    """Each spec's name, with the constants that set it apart from its namesakes."""
    names = []
    for name, constants in described:
        alike = [other for same, other in described if same == name]
        own = [f"{k} = {v:g}" for k, v in constants.items() if any(o.get(k) != v for o in alike)]
        names.append(", ".join([name, *own]))
    return [
        f"{name} ({names[: place + 1].count(name)})" if names.count(name) > 1 else name
        for place, name in enumerate(names)
    ]
