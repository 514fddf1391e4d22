"""Find spec files, and resolve `extends` and named forms into one self-contained document."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeGuard

from prspec.errors import SpecError, did_you_mean
from prspec.language.document import Document, read_file
from prspec.language.parser import NAME
from prspec.language.schema import key_of
from prspec.language.source import Text, composed

_PACKAGE = Path(__file__).resolve().parent.parent
#: Inside the package in a wheel, beside it in a checkout.
SHIPPED = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"

_FORM_FOLDERS = {"discriminant": "discriminants", "criterion": "criteria", "update": "rules"}
#: Words that stand where a form's name could, and are part of the language.
_KEYWORDS = ("auto", "likelihood")
_MAX_CHAIN = 20


@cache
def shipped(folder: str = "") -> dict[str, Path]:
    """The shipped models by name, or the named forms in one of the subfolders."""
    return dict(sorted((path.stem, path) for path in (SHIPPED / folder).glob("*.yaml")))


def locate(spec: str | Path) -> Path:
    """The file that a path or a shipped spec's name stands for."""
    models = shipped()
    if str(spec) in models:
        return models[str(spec)]
    path = Path(spec)
    if path.is_file():
        return path
    advice = did_you_mean(path.stem, models) or "`prspec list` shows the shipped ones."
    if path.stem in models:
        advice = f"Did you mean the shipped spec `{path.stem}`?"
    raise SpecError(f"`{spec}` is neither a spec file nor the name of a shipped spec. {advice}")


def resolve_file(path: Path, chain: tuple[Path, ...] = ()) -> Document:
    return resolve(read_file(path, _shown(path)), path.parent, (*chain, path))


@lru_cache(256)
def _shown(path: Path) -> str:
    return f"specs/{path.relative_to(SHIPPED)}" if path.is_relative_to(SHIPPED) else str(path)


def resolve(document: Document, folder: Path | None, chain: tuple[Path, ...] = ()) -> Document:
    """Replace every reference to another file by what it names.

    Paths are relative to `folder`; with None, they are refused.
    """
    document = dict(document)
    inherited: Document = {}
    brought: list[tuple[Document, Any]] = []
    if "extends" in document:
        owner = key_of(document, "extends")
        inherited = _follow(document.pop("extends"), owner, "", folder, chain)
        inherited.pop("name", None)
    for key, subfolder in _FORM_FOLDERS.items():
        if _is_reference(name := document.get(key)):
            form = _follow(name, key_of(document, key), subfolder, folder, chain)
            document[key] = _block_of(form, key, name)
            brought.append((form, document[key]))
    update = document.get("update")
    if isinstance(update, dict) and _is_reference(name := update.get("rule")):
        form = _follow(name, key_of(update, "rule"), "rules", folder, chain)
        document["update"] = _with_named_rule(update, _block_of(form, "update", name), name)
        brought.append((form, document["update"]))

    merged = _overlay(inherited, document)
    for kind in ("constants", "columns"):
        layers = [_used(form.get(kind), block) for form, block in brought]
        layers += [inherited.get(kind) or {}, document.get(kind) or {}]
        if all(isinstance(layer, dict) for layer in layers) and (
            kind == "constants" or any(layers)
        ):
            merged[next((key for key in merged if key == kind), Text(kind))] = _declared(layers)
    return merged


def bare_name(key: str) -> str:
    return composed(key.partition("[")[0].strip())


def _declared(layers: list[Document]) -> Document:
    """Merge by name. A bare name sets the value of an array that an earlier layer has declared."""
    entries: dict[str, tuple[Text, Any]] = {}
    for layer in layers:
        seen = set()
        for key, value in layer.items():
            if (name := bare_name(key)) in seen:
                raise key.error(f"`{name}` is given twice", "Remove or rename one of them.")
            seen.add(name)
            earlier = entries.get(name, (key,))[0]
            entries[name] = earlier if "[" in earlier and "[" not in key else key, value
    return dict(entries.values())


def _overlay(*layers: Document) -> Document:
    """Merge, keeping the winning layer's keys too, since they carry positions."""
    entries = {key: (key, value) for layer in layers for key, value in layer.items()}
    return dict(entries.values())


def _is_reference(value: Any) -> TypeGuard[Text]:
    return isinstance(value, Text) and value != "" and value not in _KEYWORDS


def _follow(
    name: Any, owner: Text, subfolder: str, folder: Path | None, chain: tuple[Path, ...]
) -> Document:
    if not isinstance(name, Text):
        raise owner.error(f"`{owner}` takes one name or path")
    known = shipped() | shipped(subfolder)
    path = known.get(name)
    if path is None and folder is not None and name.lower().endswith((".yaml", ".yml")):
        path = folder / name
        if "\0" in name or len(name) > 250 or not path.is_file():
            raise name.error(f"there is no file `{name}`", "A path is relative to this spec.")
    if path is None:
        advice = did_you_mean(name, [*known, *(["auto"] if subfolder == "rules" else [])])
        listing = f"Shipped ones: {', '.join(shipped(subfolder) or known)}."
        if not re.fullmatch(r"[\w.-]+", name) and subfolder:
            advice = f"Formulas go on indented `name: formula` lines under `{owner}:`."
        raise name.error(f"`{name}` is not a known name for `{owner}`", advice or listing)
    if any(map(path.samefile, chain)) or len(chain) > _MAX_CHAIN:
        raise name.error(f"`{name}` leads in a circle, or through more than {_MAX_CHAIN} files")
    return dict(_resolved_form(path)) if name in known else resolve_file(path, chain)


@cache
def _resolved_form(path: Path) -> Document:
    """A shipped file does not change, and to resolve it takes as long as a small fit."""
    return resolve_file(path)


def _block_of(form: Document, key: str, name: Text) -> Any:
    if key not in form:
        raise name.error(f"`{name}` has no `{key}`")
    return form[key]


def _with_named_rule(update: Document, named: Any, name: Text) -> Document:
    if not isinstance(named, dict) or not isinstance(named.get("rule"), dict):
        raise name.error(f"`{name}` states no rule")
    brought = {key: value for key, value in named.items() if key in ("protocol", "state", "rule")}
    own = {key: value for key, value in update.items() if key != "rule"}
    if isinstance(own.get("state"), dict) and isinstance(brought.get("state"), dict):
        own["state"] = _overlay(brought["state"], own["state"])
    return _overlay(brought, own)


def _used(declared: Any, block: Any) -> Document:
    words = words_in(block)
    declared = declared if isinstance(declared, dict) else {}
    return {key: value for key, value in declared.items() if bare_name(key) in words}


def words_in(value: Any) -> set[str]:
    return {word for text in scalars(value) for word in re.findall(NAME, composed(text))}


def scalars(value: Any) -> Iterator[Text]:
    if isinstance(value, Text):
        yield value
    else:
        for item in value.values() if isinstance(value, dict) else value:
            yield from scalars(item)
