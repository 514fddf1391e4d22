"""LIBSVM's sparse format: on each line a label, then index:value pairs."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from prspec.data.cells import PLAIN_NUMBER
from prspec.data.table import Table, Text
from prspec.data.text import TextFile
from prspec.errors import DataError
from prspec.wording import quoted

_PAIR = re.compile(rf"[0-9]{{1,9}}:{PLAIN_NUMBER['.'].pattern}")
_PAIRS = re.compile(rf"(?:{_PAIR.pattern}(?:[ \t]+|$))*")
_LABEL = re.compile(r"([^\s:]+)(?:\s+|$)(?:qid:[0-9]+(?:\s+|$))?")
_SEVERAL_LABELS = re.compile(r"[0-9]+(?:,[0-9]+)+")
_BLOCK_LINES = 10_000


def looks_like_libsvm(file: TextFile) -> bool:
    """Whether most of the first lines that have features at all have index:value pairs."""
    lines = [(label, pairs) for _, label, pairs in islice(_lines(file), 50) if pairs]
    fitting = sum(
        bool(_PAIRS.fullmatch(pairs) and ("," not in label or _SEVERAL_LABELS.fullmatch(label)))
        for label, pairs in lines
    )
    return 2 * fitting > len(lines)


def read_libsvm(file: TextFile) -> Table:
    from scipy.sparse import csr_matrix

    numbers: list[int] = []
    labels: list[str] = []
    lengths = [0]
    blocks = []
    lines = _lines(file)
    while block := list(islice(lines, _BLOCK_LINES)):
        for number, label, pairs in block:
            if not _PAIRS.fullmatch(pairs):
                bad = next((pair for pair in pairs.split() if not _PAIR.fullmatch(pair)), pairs)
                raise DataError(
                    f"{file.name}, row {number}: {quoted(bad)} is not an index and a finite "
                    "number, such as 3:0.5."
                )
            if "," in label:
                raise DataError(
                    f"{file.name}, row {number} has several labels, {quoted(label)}, and a row "
                    "can have only one. Write a file for each label, with 1 where a row has it."
                )
            numbers.append(number)
            labels.append(label)
            lengths.append(pairs.count(":"))
        words = " ".join(pairs for _, _, pairs in block).replace(":", " ").split()
        blocks.append(np.array(words, np.float64))
    if not numbers:
        raise DataError(f"{file.name} is empty.")

    flat = np.concatenate(blocks)
    indices, values, starts = flat[::2].astype(np.int32), flat[1::2].copy(), np.cumsum(lengths)
    first_index = int(indices.min(initial=1))
    width = int(indices.max(initial=0)) + 1 - first_index
    matrix = csr_matrix((values, indices - first_index, starts), shape=(len(numbers), width))
    matrix.sort_indices()
    repeated = np.diff(matrix.indices, prepend=-1) == 0
    repeated[starts[starts < len(repeated)]] = False
    for faults, what in ((repeated, "is given twice"), (np.isinf(matrix.data), "is infinite")):
        if faults.any():
            at = faults.argmax()
            number = numbers[np.searchsorted(starts, at, "right") - 1]
            index = matrix.indices[at] + first_index
            raise DataError(f"{file.name}, row {number}: feature {index} {what}.")
    return Table.of(
        file.name,
        ["label"],
        [Text.of(labels)],
        row_number=numbers.__getitem__,
        notes=file.notes,
        sparse=matrix,
        first_index=first_index,
    )


def _lines(file: TextFile) -> Iterator[tuple[int, str, str]]:
    """Each line's number, label and pairs. A file to predict on may leave the labels out."""
    for number, line in enumerate(file.lines(), 1):
        if content := line.partition("#")[0].strip():
            label = _LABEL.match(content)
            yield (number, label[1], content[label.end() :]) if label else (number, "", content)
