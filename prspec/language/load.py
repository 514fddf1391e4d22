"""From a path, a name or a mapping to a checked spec of the right family."""

import copyreg
import json
import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from prspec.errors import SpecError
from prspec.language import library
from prspec.language.constraints import projected
from prspec.language.density import read_density
from prspec.language.document import Document, plain, read_mapping
from prspec.language.dual import read_dual
from prspec.language.inputs import array_keys
from prspec.language.kesler import kesler
from prspec.language.means import lagrangian, of_statistics
from prspec.language.model import Spec, WeightedSpec, in_float32
from prspec.language.neighbours import read_neighbours, read_windows
from prspec.language.noise import noisy
from prspec.language.primal import read_primal, states_a_loss
from prspec.language.rounding import rounded
from prspec.language.schema import TopLevel, check_block, key_of
from prspec.language.source import Text, composed, without_marks
from prspec.language.structure import without_norms
from prspec.language.weighted import read_weighted

SpecLike = str | Path | Mapping[str, Any] | Spec

#: The key under `discriminant` that marks each family, with the family's reader.
_READERS: dict[str, Callable[[Document, dict[str, Any]], Spec]] = {
    "weights": read_weighted,
    "parameters": read_density,
    "log_density": read_density,
    "neighbours": read_neighbours,
    "window": read_windows,
    "kernel": read_dual,
    "distance": read_neighbours,
}

_TRANSFORMATIONS: dict[str, Callable[[WeightedSpec], WeightedSpec]] = {
    "kesler": kesler,
    "lagrangian": lagrangian,
    "statistics": of_statistics,
    "noisy": noisy,
    "float32": in_float32,
    "projected": projected,
    "without_norms": without_norms,
}

#: Checking takes longer than a small fit, so this many specs are kept.
_REMEMBERED = 256
#: By content, so that an edited file is always read afresh.
_checked: dict[tuple[Any, ...], Spec] = {}


def load_spec(spec: SpecLike) -> Spec:
    """Read and check a spec, given its path, a shipped spec's name, or its content as a mapping."""
    if isinstance(spec, Spec):
        return spec
    if isinstance(spec, Mapping):
        return _check(library.resolve(read_mapping(spec), Path()), "spec")
    if not isinstance(spec, str | Path):
        raise SpecError(f"a spec is a path, a shipped spec's name or a mapping, not {spec!r}")
    if str(spec) in library.shipped():
        return _shipped(str(spec))
    return _from_file(library.locate(spec))


@cache
def _shipped(name: str) -> Spec:
    return _from_file(library.locate(name))


def _from_file(path: Path) -> Spec:
    name = re.sub(
        r"[^\w-]+", lambda gap: "-" if without_marks(gap[0]) else gap[0], composed(path.stem)
    )
    return _check(library.resolve_file(path), name.strip("-"))


def load_stored(document: Mapping[str, Any]) -> Spec:
    """Check a `Spec.document` that was stored or sent. It may not refer to files."""
    return _check(library.resolve(read_mapping(document), None), "spec")


def _as_text(spec: Spec) -> tuple[Callable[[str, str], Spec], tuple[str, str]]:
    """Pickles and copies hold the text, which stays readable when the classes change."""
    return _from_text, (json.dumps(spec.document, separators=(",", ":")), spec.variant)


@lru_cache(_REMEMBERED)
def _from_text(document: str, variant: str) -> Spec:
    """Remembered, since a worker is sent the same spec with every task."""
    spec: Spec | None = load_stored(json.loads(document))
    for step in filter(None, variant.split("; ")):
        name, *parts = step.split()
        assert isinstance(spec, WeightedSpec)
        spec = rounded(spec, parts) if name == "rounded" else _TRANSFORMATIONS[name](spec)
    assert spec is not None and spec.variant == variant
    return spec


for _family in Spec.__subclasses__():
    copyreg.pickle(_family, _as_text)


def _check(document: Document, default_name: str) -> Spec:
    sources = frozenset(text.source for text in library.scalars(document))
    key = default_name, json.dumps(document), sources
    if (spec := _checked.get(key)) is None:
        if len(_checked) > _REMEMBERED:
            _checked.clear()
        spec = _checked[key] = _read(document, default_name)
    return spec


def _read(document: Document, default_name: str) -> Spec:
    arrays = array_keys(document)
    numbers = dict(document)
    if arrays:
        numbers["constants"] = {k: v for k, v in document["constants"].items() if k not in arrays}
    top = check_block(TopLevel, numbers, next(iter(document), Text("")))
    name = composed(top.name)
    if name and (len(name) > 100 or not re.fullmatch(r"\w[\w. -]*", without_marks(name))):
        raise document["name"].error(
            "`name` becomes a file name, so it may hold only letters, digits, `-` and `_`"
        )
    if top.multiclass and top.task != "binary":
        raise key_of(document, "multiclass").error("`multiclass` applies only to a `binary` spec")
    name = name or default_name[:100] or "spec"
    common = {
        "name": name,
        "description": top.description.strip(),
        "task": top.task,
        "constants": {composed(key): value for key, value in top.constants.items()},
        "multiclass": top.multiclass,
        "document": {"name": name} | plain(document) | {"name": name},
    }
    block = document["discriminant"]
    marker = next((key for key in _READERS if key in block), "weights")
    if marker == "kernel" and states_a_loss(document):
        return read_primal(document, common)
    if marker != "weights":
        _refuse_weighted_features(document, arrays)
    return _READERS[marker](document, common)


def _refuse_weighted_features(document: Document, arrays: list[Text]) -> None:
    found = {"an array constant": arrays, "a column": [*document.get("columns", ())]}
    found["`multilabel`"] = [document["task"]] if document["task"] == "multilabel" else []
    for what, keys in found.items():
        for key in keys:
            raise key.error(f"{what} is not supported here", "Only a spec with `weights` has that.")
