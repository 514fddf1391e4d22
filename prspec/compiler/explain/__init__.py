"""Equations and derivations as text, LaTeX, Markdown, JSON and HTML."""

from prspec.compiler.explain.algebra import equation
from prspec.compiler.explain.document import Document
from prspec.compiler.explain.formats import FORMATS, write

__all__ = ["FORMATS", "Document", "equation", "write"]
