"""What the text of a cell means: nothing, a number or a word."""

import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

DecimalMark = Literal[".", ","]

#: Up to here, float64 holds every whole number.
EXACT = 2**53

# Exact spellings, because `Na` is sodium and `None` is an ordinary category.
MISSING = frozenset(
    ["", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null"]
)
#: Among numbers, where they can mean nothing else, more marks are missing, and in any letter case.
_MORE_MARKS = "none", "nil", "missing", "n.a.", "(null)", r"\n", ".", "..", "-", "--", "–", "—"
NO_NUMBER = frozenset([*map(str.lower, MISSING), *_MORE_MARKS])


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
#: No number starts with these, which spares most words the patterns.
_NO_START = frozenset(string.ascii_letters) - {"i", "I"}
_WHOLE_NUMBER = re.compile(r"\+?(-?[0-9]+)(?:[.,]0*)?")
_NAN = re.compile(r"[+-]?nan(\(\w*\))?")
_SYMBOL = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪%])"
_AMOUNT = re.compile(
    rf"(\(?)\s*([-+−]?)\s*({_SYMBOL}?)\s*(\(?)([-−]?)"
    rf"([\d.,](?:[\d.,\s'’]*\d)?|(?<=[$€£\s])(?=-$))\s*({_SYMBOL}?)(\)?)(-?)"
)
_DURATION = re.compile(r"(-?)(?:(\d+) days?,? )?(\d+(?::[0-5]\d){1,2})(?:[.,](\d+))?", re.ASCII)
#: The units that change a number's value. The others are currencies.
PERCENT, DURATION = "%", ":"


class Amount(NamedTuple):
    value: float
    unit: str = ""


def clean(cell: str) -> str:
    """The cell without padding, and with each accent stored in one way."""
    return unicodedata.normalize("NFC", cell.strip().strip("\0\ufeff\u200b").strip())


def parse_number(cell: str, mark: DecimalMark = ".") -> float | None:
    """The cell's value if `mark` is the decimal mark, or None if it is no number that way."""
    if cell[:1] in _NO_START:
        return None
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


def are_plain(cells: Iterable[str]) -> bool:
    """Whether `float` reads them all as `parse_number` would, which is much faster."""
    return all(map(PLAIN_NUMBER["."].fullmatch, cells))


def marks_no_number(cell: str) -> bool:
    return (lower := cell.lower()) in NO_NUMBER or bool(_NAN.fullmatch(lower))


def parse_amount(cell: str, mark: DecimalMark = ".") -> Amount | None:
    """A number, also as a spreadsheet shows it: 17%, $1,200, (3.5), 7- or 1:07."""
    if (value := parse_number(cell, mark)) is not None:
        return Amount(value)
    if time := _DURATION.fullmatch(cell):
        sign, days, fields, fraction = time.groups("0")
        value = sum(float(field) * 60**k for k, field in enumerate(fields.split(":")[::-1]))
        value += float(f"0.{fraction}")
        # In "-1 day, 23:00:00" only the days are negative.
        value = float(sign + days) * 86400 + value if time[2] else -value if sign else value
        return Amount(value, DURATION)
    if not (found := _AMOUNT.fullmatch(cell)):
        return None
    outer, sign, before, inner, late_sign, digits, after, closed, trailing = found.groups()
    signs = outer + sign + inner + late_sign + trailing
    if len(signs) > 1 or bool(outer + inner) != bool(closed) or (before and after):
        return None
    if not digits:  # accountants write 0 as $ -
        return Amount(0.0, before) if before else None
    if (value := parse_number(digits, mark)) is None:
        return None
    unit = before + after
    return Amount((-value if signs.strip("+") else value) / (100 if unit == PERCENT else 1), unit)


def is_currency(unit: str) -> bool:
    return unit != PERCENT and bool(re.fullmatch(_SYMBOL, unit))


def any_amount(cell: str) -> float | None:
    """Like `any_number`, for the cells of a feature. Labels are never amounts."""
    amount = parse_amount(cell) or (None if cell.isalnum() else parse_amount(cell, ","))
    return None if amount is None else amount.value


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
            point, comma = parse_amount(cell, "."), parse_amount(cell, ",")
            if (point is None) != (comma is None):
                marks.add("," if point is None else ".")
            elif point and point.unit in ("$", "£") and "," in cell:
                marks.add(".")  # $1,200 has no three decimals
    return marks.pop() if len(marks) == 1 else None


def number_text(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def unquoted(text: str) -> str:
    """Single quotes are part of the cells of some files, and of what models learned from them."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] == "'" else text


def spelling_key(text: str) -> str:
    """What spellings of one value share: `Yes`, `yes.` and `'yes'`, or `1`, `+1` and `1.0`."""
    text = unquoted(text)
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
        if -1 not in places:
            break
        candidates: dict[object, list[int]] = {}
        for place, text in enumerate(known):
            candidates.setdefault(key_of(text), []).append(place)
        candidates.pop(None, None)
        for i, value in enumerate(values):
            if places[i] < 0 and len(found := candidates.get(key_of(value), [])) == 1:
                places[i] = found[0]
    return places
