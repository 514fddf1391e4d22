"""YAML to nested dicts and lists whose scalars are `Text`.

Scalars stay text because YAML's own guesses are wrong for formulas: `1e-3` would be a string,
`010` would be 8 and `on` would be true.
"""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from prspec.errors import SpecError
from prspec.language.source import Source, Text
from prspec.language.unsupported import CONDITIONS

MAX_BYTES = 256 * 1024
_MAX_LEVELS = 10
#: Parsing takes longer than a small fit, and a grid search fits the same spec many times.
_REMEMBERED = 256

#: Keys and scalars are `Text`; values may also be lists and further documents.
Document = dict[Any, Any]


def read_file(path: Path, shown_as: str) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        _check_size(len(content), shown_as)
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise SpecError(f"cannot read {shown_as}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SpecError(f"{shown_as} is not UTF-8 text. Save it as UTF-8.") from None
    return read_text(text, shown_as)


def read_mapping(mapping: Mapping[str, Any]) -> Document:
    """Go through YAML text, so that errors in a mapping have a line to show too."""
    return _read_json(json.dumps(plain(mapping)))


@lru_cache(_REMEMBERED)
def _read_json(content: str) -> Document:
    _check_size(len(content), "the spec")
    text = yaml.safe_dump(json.loads(content), sort_keys=False, allow_unicode=True, width=MAX_BYTES)
    return read_text(text, "<spec>")


@lru_cache(_REMEMBERED)
def read_text(text: str, shown_as: str) -> Document:
    """The result is shared between calls, and must not be changed."""
    _check_size(len(text), shown_as)
    source = Source(shown_as, text.replace("\r\n", "\n").replace("\r", "\n"))
    try:
        _check_events(source)
        root = yaml.compose(source.content, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except yaml.reader.ReaderError as error:
        raise source.error(error.position, "this character cannot stand in a YAML file") from None
    if not isinstance(root, yaml.MappingNode):
        raise source.error(
            0,
            "a spec is a set of `key: value` lines",
            "`prspec new NAME` writes one to start from.",
        )
    document: Document = _convert(root, source)
    return document


def plain(value: Any, level: int = 0) -> Any:
    """The same document in built-in types, without positions."""
    if level > _MAX_LEVELS:
        raise SpecError("the spec is nested too deeply")
    if isinstance(value, Mapping):
        return {str(key): plain(item, level + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, level + 1) for item in value]
    return "" if value is None else str(value)


def _check_size(size: int, shown_as: str) -> None:
    if size > MAX_BYTES:
        raise SpecError(f"{shown_as} is larger than {MAX_BYTES // 1024} kB, the limit for a spec")


def _check_events(source: Source) -> None:
    """Refuse what could blow up, before the composer recurses into it."""
    level = 0
    for event in yaml.parse(source.content, Loader=yaml.BaseLoader):
        position = event.start_mark.index if event.start_mark else 0
        if isinstance(event, yaml.AliasEvent):
            raise source.error(
                position,
                "YAML aliases are not allowed",
                "No formula starts with `*`. Reuse a spec with `extends`.",
            )
        if getattr(event, "tag", None):
            raise source.error(position, "YAML tags are not allowed: a spec is only data")
        level += isinstance(event, yaml.CollectionStartEvent)
        level -= isinstance(event, yaml.CollectionEndEvent)
        if level > _MAX_LEVELS:
            raise source.error(position, "the YAML is nested too deeply")


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> SpecError:
    position = error.problem_mark.index if error.problem_mark else 0
    if source.content[position : position + 1] == "\t":
        return source.error(position, "YAML does not allow a tab here", "Use spaces.")
    if source.content.startswith("```", position):
        return source.error(position, "this is Markdown, not YAML", "Delete the lines with ```.")
    # Quotes would not help: no formula starts with these.
    line = source.content[source.content.rfind("\n", 0, position) + 1 :].partition("\n")[0]
    if re.match(r"[^#:]*: +\|\S", line):
        norm = "Write `abs(...)`, or `sqrt(sum(i, w[i]^2))` for a norm."
        return source.error(position, "bars are not supported", norm)
    if re.match(r"[^#:]*: +(\[[^][:]*]|{[^{}:]*}) *[^\s#,]", line):
        return source.error(position, "brackets of this shape are not supported", CONDITIONS)
    # Text pasted from a web page has these, and YAML notices only further on.
    if unbreakable := re.search(r"(?m)^([^#:\n]*:| *)\xa0", source.content):
        return source.error(
            unbreakable.end() - 1, "YAML does not allow a no-break space here", "Use plain spaces."
        )
    return source.error(
        position,
        f"this is not valid YAML: {error.problem}",
        "Check the indentation, and the space after each `:`. Inside `{...}` or `[...]`, put "
        "formulas, and names with indices, in quotes.",
    )


def _convert(node: yaml.Node, source: Source) -> Any:
    if isinstance(node, yaml.ScalarNode):
        if re.search("[\ud800-\udfff]", node.value):
            raise source.error(node.start_mark.index, "this escape is not a character")
        return Text(node.value, source, node.start_mark.index)
    if isinstance(node, yaml.SequenceNode):
        items = [_convert(item, source) for item in node.value]
        _check_not_split(node, items)
        return items
    document: Document = {}
    for key_node, value_node in node.value:
        key = _convert(key_node, source)
        if not isinstance(key, Text):
            raise source.error(key_node.start_mark.index, "a key must be a name")
        if key in document:
            raise key.error(f"`{key}` is given twice", "Remove or rename one of them.")
        document[key] = _convert(value_node, source)
    _check_not_split(node, list(document.values()))
    return document


def _check_not_split(node: yaml.Node, values: list[Any]) -> None:
    for value in values if getattr(node, "flow_style", False) else ():
        if isinstance(value, Text) and value.count("(") > value.count(")"):
            raise value.error(
                "YAML has cut this formula at a comma",
                "Inside `{...}` or `[...]`, put a formula in quotes.",
            )
