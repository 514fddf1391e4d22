"""A loaded spec as a notebook shows it: Markdown, whose equations every front end typesets."""

import re
from collections.abc import Sequence

from prspec.compiler.explain import write
from prspec.compiler.stages import explain
from prspec.kernels.module import Verdict
from prspec.language import Spec

#: A notebook looks for dollars once more after it has read the Markdown, where `\$` is no shield.
_DOLLAR = '<span class="tex2jax_ignore mathjax_ignore">&#36;</span>'


def as_markdown(spec: Spec, verdicts: Sequence[Verdict]) -> str:
    text = write(explain(spec), "markdown")
    text = re.sub(r"\\(.)", lambda found: _DOLLAR if found[1] == "$" else found[0], text)
    # A cell's output must not outrank the notebook's own headings.
    text = re.sub(r"^#", "###", text, flags=re.MULTILINE)
    worst = max(verdict.worst_error for verdict in verdicts)
    return f"{text}\n*Validated against these formulas: the worst relative error is {worst:.1e}.*\n"
