"""The coefficients that `train` shows, and `--summary`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from prspec.cli.common import Shared
from prspec.errors import DataError
from prspec.wording import quoted

if TYPE_CHECKING:
    from prspec.api.summary.table import Summary
    from prspec.data.encoded import Encoded
    from prspec.language import Spec
    from prspec.training import Fitted, Options


@dataclass(frozen=True)
class Wanted:
    summary: Annotated[
        bool, typer.Option("--summary", help="Add standard errors, intervals and p-values.")
    ] = False
    errors: Annotated[
        str | None,
        typer.Option(
            metavar="KIND", help="Of the summary: robust (default), model or least-squares."
        ),
    ] = None
    reference: Annotated[
        list[str] | None,
        typer.Option(metavar="COL=LEVEL", help="Show categories against this. Default: the first."),
    ] = None

    @property
    def kind(self) -> str | None:
        return self.errors or ("robust" if self.summary else None)

    def check(self, spec: "Spec", shared: Shared, *, held_out: bool) -> None:
        from prspec.api.summary.findings import checked_kind
        from prspec.language import WeightedSpec

        if self.kind:
            checked_kind(spec, self.kind, class_weighted=shared.balanced, held_out=held_out)
        if self.reference and not isinstance(spec, WeightedSpec):
            raise DataError(f"--reference is for coefficients, and `{spec.name}` has none")

    def needs_rows(self, spec: "Spec", shared: Shared) -> str | None:
        from prspec.language import WeightedSpec
        from prspec.training.influence import ties_rows

        if self.kind != "robust" or not isinstance(spec, WeightedSpec):
            return None
        if shared.group:
            return "--summary with --group"
        return f"--summary of `{spec.name}`" if ties_rows(spec) else None

    def check_levels(self, rows: "Encoded") -> None:
        from prspec.api.summary.coding import References

        References.of(rows.encoder, rows.target_name, rows.source.labels, self._levels(rows))

    def _levels(self, rows: "Encoded") -> dict[str, str]:
        levels, names = {}, rows.encoder.rules.file_columns
        for entry in self.reference or ():
            if "=" not in entry:
                raise DataError(
                    f"--reference takes COL=LEVEL, as in size=small, not {quoted(entry)}"
                )
            # Either side may hold a `=` of its own.
            starts = (name for name in names if entry.startswith(f"{name}="))
            name = max(starts, key=len, default=entry.partition("=")[0])
            levels[name.strip()] = entry[len(name) + 1 :].strip()
        return levels

    def table(
        self, fitted: "Fitted", rows: "Encoded", options: "Options", *, printed: bool
    ) -> "Summary | None":
        from prspec.api.summary.findings import Findings, reads_by_name

        if not (self.kind or (printed and (self.reference or reads_by_name(fitted)))):
            return None
        findings = Findings.of_table(fitted, rows, options, self._levels(rows))
        return findings.summary(self.kind) if self.kind else findings.coefficients()

    def for_report(self, fitted: "Fitted", rows: "Encoded", options: "Options") -> "Summary | None":
        from prspec.api.summary.findings import Findings

        return Findings.of_table(fitted, rows, options, self._levels(rows)).if_possible()


def record(table: "Summary") -> dict[str, object]:
    found = {"summary": table.records(), "errors": table.kind, "summary_notes": table.footnotes}
    fit = {"log_likelihood": table.log_likelihood, "aic": table.aic, "bic": table.bic}
    return {**found, **(fit if table.kind == "model" else {})}
