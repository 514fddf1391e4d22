"""Equations and derivations as text, LaTeX, Markdown, JSON and HTML."""

from prspec.render.algebra import equation
from prspec.render.document import Document
from prspec.render.formats import FORMATS, write

__all__ = ["FORMATS", "Document", "equation", "write"]
