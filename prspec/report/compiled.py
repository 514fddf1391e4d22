"""The parts of a page that show the generated code, and what is known of its correctness."""

import math
from html import escape

from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from prspec.compiler.explain.html import Part, paragraph, table
from prspec.errors import ValidationError
from prspec.kernels.module import Kernels, Verdict
from prspec.language import Spec
from prspec.training import build
from prspec.verify.families import checks_of


class _NotCachedError(Exception):
    pass


def _refuse(kernels: Kernels, name: str, layout: str) -> Verdict:
    raise _NotCachedError


def _cached_verdicts(spec: Spec) -> tuple[list[Verdict], list[str]]:
    """The checks that have passed on this machine, and the usual kernels that await theirs."""
    kernels = build.gated(spec, _refuse)
    listed = checks_of(spec).kernels_to_check
    usual, verdicts, waiting = listed(kernels, everything=False), [], []
    for name, layout in dict.fromkeys([*usual, *listed(kernels, everything=True)]):
        try:
            verdicts.append(kernels.verdict(name, layout))
        except _NotCachedError:
            waiting += [name] if (name, layout) in usual else []
    return verdicts, waiting


def validation(specs: list[Spec]) -> Part:
    """`specs` holds a spec, then any transformed copy of it that training ran."""
    found = [_cached_verdicts(spec) for spec in specs]
    rows = [
        _row(verdict, spec.variant)
        for spec, (verdicts, _) in zip(specs, found, strict=True)
        for verdict in verdicts
    ]
    parts, waiting = [], found[0][1]
    if waiting:
        which = f"These kernels have not been needed here yet: {', '.join(waiting)}."
        which = which if rows else "The kernels have not been validated on this machine yet."
        parts.append(
            f"<p>{escape(which)} Each is checked before its first use. To check them now, run "
            "<code>prspec build</code> on the spec, and write this page again.</p>"
        )
    try:
        rows += [_row(verdict, "") for verdict in build.check_expectations(specs[0])]
    except ValidationError as error:
        parts.append(f'<pre class="warning">{escape(str(error))}</pre>')
    if rows:
        method = (
            "Each of these was compared with the spec's formulas, evaluated in high precision. "
            "A relative error above 1e-9 fails."
        )
        header = ["Checked", "Probes", "Worst error", "Result"]
        parts[:0] = [paragraph(method), table(rows, header)]
    return Part("Validation", "\n".join(parts))


def _row(verdict: Verdict, variant: str) -> list[str]:
    result = f"passed, within ±{verdict.limit:g}" if verdict.limit < math.inf else "passed"
    subject = f"{verdict.subject} ({variant})" if variant else verdict.subject
    return [subject, str(verdict.probes), f"{verdict.worst_error:.1e}", result]


def code(spec: Spec) -> Part:
    source = build.source_of(spec)
    name = f"{spec.module_name}.py, {len(source.splitlines()):,} lines"
    listing = highlight(source, PythonLexer(), HtmlFormatter(cssclass="code"))
    return Part("Generated code", f"<details><summary>{escape(name)}</summary>{listing}</details>")


def code_style() -> str:
    rules = HtmlFormatter(style="friendly").get_token_style_defs(".code")  # type: ignore[no-untyped-call]
    return "\n".join(
        [".code pre { background: #f6f6f6; color: #222; padding: .8rem; }", *rules, ""]
    )
