"""Write a document in any format."""

import json
from collections.abc import Callable
from typing import Any

from prspec.compiler.explain.document import Block, Bullets, Document, Equation
from prspec.compiler.explain.html import write_html
from prspec.compiler.explain.latex import as_latex, write_latex, write_markdown
from prspec.compiler.explain.text import as_text, sentence_text, write_text
from prspec.errors import DataError


def _plain(block: Block) -> dict[str, Any]:
    if isinstance(block, Equation):
        shown = {"text": as_text(block.shown), "latex": as_latex(block.shown)}
        stated = {"key": block.key, "formula": block.formula, "name": block.name}
        return {"type": "equation", **shown, **{k: v for k, v in stated.items() if v}}
    if isinstance(block, Bullets):
        return {"type": "list", "items": [sentence_text(item) for item in block.items]}
    return {"type": "sentence", "text": sentence_text(block)}


def _write_json(document: Document) -> str:
    sections = [
        {"title": section.title, "blocks": [_plain(block) for block in section.blocks]}
        for section in document.sections
    ]
    content = {"name": document.title, "description": document.description, "sections": sections}
    return json.dumps(content, ensure_ascii=False, indent=2) + "\n"


FORMATS: dict[str, Callable[[Document], str]] = {
    "text": write_text,
    "latex": write_latex,
    "markdown": write_markdown,
    "json": _write_json,
    "html": write_html,
}


def write(document: Document, format: str = "text") -> str:
    if format not in FORMATS:
        raise DataError(f"there is no format `{format}`. Choose from: {', '.join(FORMATS)}.")
    return FORMATS[format](document)
