"""A commented copy of a spec, with every named part written out so that it can be edited."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import yaml

from prspec.language import Spec, WeightedSpec
from prspec.language.authoring.glossary import MEANINGS, TARGETS
from prspec.language.primal import with_weights
from prspec.language.schema import TopLevel
from prspec.language.syntax import FUNCTIONS

SCHEMA_FILE = "prspec.schema.json"
_WIDTH = 100
_RULE_EXAMPLE = """\
# To state a rule of your own, add a constant `eta` and replace the line above with:
# update:
#   protocol: single-sample
#   rule:
#     a: a - eta*grad"""


class _Dumper(yaml.SafeDumper):
    """Specs read every scalar as text, so numbers need no quotes."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


def starter(spec: Spec, name: str, *, with_schema: bool) -> str:
    document = {**spec.document, "name": name, "description": f"Started from {spec.name}."}
    lines = [f"# yaml-language-server: $schema={SCHEMA_FILE}"] if with_schema else []
    for key in TopLevel.model_fields:
        if not document.get(key):
            continue
        if key in ("name", "description"):
            lines += _entry(key, document[key], "")
            continue
        lines += ["", *_comment(MEANINGS[key], "")]
        if key == "criterion" and isinstance(with_weights(spec), WeightedSpec):
            lines += _comment(TARGETS[spec.task], "")
        if isinstance(block := document[key], Mapping):
            lines += [f"{key}:", *_block(key, block)]
        else:
            lines += _entry(key, block, "")
        if key == "update" and block == "auto" and isinstance(spec, WeightedSpec):
            lines.append(_RULE_EXAMPLE)
    lines += ["", *_comment(f"Formulas have + - * / ^, comparisons, and: {_functions()}.", "")]
    return "\n".join(lines) + "\n"


def _block(owner: str, block: Mapping[str, Any]) -> Iterator[str]:
    for key, value in block.items():
        yield from _comment(MEANINGS.get(f"{owner}.{key.partition('[')[0]}", ""), "  ")
        yield from _entry(key, value, "  ")


def _entry(key: str, value: Any, indent: str) -> list[str]:
    text = yaml.dump(
        {key: value},
        Dumper=_Dumper,
        sort_keys=False,
        default_flow_style=None if _is_numbers(value) else False,
        allow_unicode=True,
        width=10**6,
    )
    return [indent + line for line in text.rstrip("\n").split("\n")]


def _is_numbers(value: Any) -> bool:
    """Whether this is the list of an array constant, whose rows each fit a line."""
    if not isinstance(value, list):
        return False
    return all(_is_numbers(item) or re.fullmatch(r"[-+.\deE]+", str(item)) for item in value)


def _comment(text: str, indent: str) -> list[str]:
    start = f"{indent}# "
    return textwrap.wrap(text, _WIDTH, initial_indent=start, subsequent_indent=start)


def _functions() -> str:
    return ", ".join(
        [
            *FUNCTIONS,
            "sum(i, ...)",
            "max_over",
            "min_over",
            "logsumexp",
            "size(i)",
            "and over the rows, mean(...) and total(...)",
        ]
    )
