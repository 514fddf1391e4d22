"""What the text of a cell means: nothing, a number or a word."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

DecimalMark = Literal[".", ","]

#: Up to here, float64 holds every whole number.
EXACT = 2**53

# Exact spellings, because `Na` is sodium and `None` is an ordinary category.
MISSING = frozenset(
    ["", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null"]
)


def _plain_pattern(mark: str) -> str:
    return rf"[+-]?(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"


def _grouped_pattern(mark: str, grouping: str) -> str:
    return rf"[+-]?[1-9][0-9]{{0,2}}([{grouping} '’])[0-9]{{3}}(?:\1[0-9]{{3}})*(?:[{mark}][0-9]*)?"


PLAIN_NUMBER = {mark: re.compile(_plain_pattern(mark)) for mark in ".,"}
_GROUPED = {
    ".": re.compile(_grouped_pattern(".", ",")),
    ",": re.compile(_grouped_pattern(",", ".")),
}
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
_WHOLE_NUMBER = re.compile(r"\+?(-?[0-9]+)(?:[.,]0*)?")


def clean(cell: str) -> str:
    """The cell without padding, and with each accent stored in one way."""
    return unicodedata.normalize("NFC", cell.strip().strip("\0\ufeff\u200b").strip())


def parse_number(cell: str, mark: DecimalMark = ".") -> float | None:
    """The cell's value if `mark` is the decimal mark, or None if it is no number that way."""
    if not cell.isascii():
        # NFKC would turn 10² into 102, so only digits of other widths and spaces are folded.
        cell = "".join(
            unicodedata.normalize("NFKC", c) if c.isspace() or "！" <= c <= "～" else c
            for c in cell.replace("−", "-")
        )
    if PLAIN_NUMBER[mark].fullmatch(cell) or _INFINITY.fullmatch(cell):
        return float(cell.replace(mark, "."))
    if grouped := _GROUPED[mark].fullmatch(cell):
        return float(cell.replace(grouped[1], "").replace(mark, "."))
    return None


def any_number(cell: str) -> float | None:
    """The cell's value under either decimal mark: for telling numbers from words."""
    value = parse_number(cell)
    return parse_number(cell, ",") if value is None and not cell.isalnum() else value


def evident_decimal_mark(cells: Iterable[str]) -> DecimalMark | None:
    """The mark that the cells agree on. `1,5` is evidence; `1,500` and `15` are not."""
    marks: set[DecimalMark] = set()
    for cell in cells:
        if "." in marks and PLAIN_NUMBER["."].fullmatch(cell):
            continue  # most cells, and no news
        if "." in cell or "," in cell:
            point, comma = parse_number(cell, "."), parse_number(cell, ",")
            if (point is None) != (comma is None):
                marks.add("," if point is None else ".")
    return marks.pop() if len(marks) == 1 else None


def number_text(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def spelling_key(text: str) -> str:
    """What spellings of one value share: `Yes`, `yes` and `yes.`, or `1`, `+1` and `1.0`."""
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".") or folded


def sorted_values(values: Iterable[str]) -> list[str]:
    """In numeric order if all are numbers, so that 2 comes before 10; otherwise as text."""
    texts = sorted(values)
    numbers = {text: number for text in texts if (number := any_number(text)) is not None}
    return sorted(texts, key=numbers.__getitem__) if len(numbers) == len(texts) else texts


def _exact_number(cell: str) -> float | None:
    number = any_number(cell)
    return number if number is not None and abs(number) < EXACT else None


def match_values(values: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each value's place in `known`, or -1: as typed, else respelled, else as the same number."""
    places = [-1] * len(values)
    for key_of in (str, spelling_key, _exact_number):
        candidates: dict[object, list[int]] = {}
        for place, text in enumerate(known):
            candidates.setdefault(key_of(text), []).append(place)
        candidates.pop(None, None)
        for i, value in enumerate(values):
            if places[i] < 0 and len(found := candidates.get(key_of(value), [])) == 1:
                places[i] = found[0]
    return places
