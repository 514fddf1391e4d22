"""Coefficients by name, with what is known of their errors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from prspec.arrays import Floats, Integers, Vector
from prspec.errors import DataError
from prspec.wording import in_columns, printable, quoted

#: Of more coefficients than this, a short table has only the largest.
MOST_SHOWN, _LARGEST = 30, 12
#: With more, the covariance is all NaN, and takes no room.
MOST_STORED = 5000
#: The reason, if no coefficient of the model can have an error.
NO_ERRORS = "no error"


@dataclass(eq=False, repr=False)
class Summary:
    """Each array follows the weights, flattened in declared order. NaN is what has no meaning."""

    names: list[str]
    estimates: Floats
    #: Whether each is a reference level, which is 0 by definition and is not printed.
    is_reference: Vector
    #: Whether each has an index over the features, as a bias, a scale or a cut point has not.
    is_slope: Vector
    #: What standardising divided each one's column by. The largest are chosen in those units.
    spreads: Floats
    #: What a reader must know: of units, references, the penalty and missing errors.
    notes: list[str]
    #: For each, why it has no error; otherwise empty.
    reasons: list[str] = field(default_factory=list)
    #: `robust`, `model` or `least-squares`; None if no errors were asked for.
    kind: str | None = None
    covariance: Floats = field(default_factory=lambda: np.empty((0, 0)))
    errors: Floats = field(default_factory=lambda: np.empty(0))
    #: How far the penalty has moved each, to first order.
    shrinkage: Floats = field(default_factory=lambda: np.empty(0))
    #: Of Student's t, for intervals and p-values. Infinite for the normal distribution.
    degrees_of_freedom: float = math.inf
    #: Under `model`.
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None

    @classmethod
    def joined(cls, tables: Sequence["Summary"]) -> "Summary":
        """Of two-class models. They saw the same rows, so their covariance is unknown, not 0."""
        size, total = len(tables[0].covariance), sum(len(table.covariance) for table in tables)
        covariance = np.broadcast_to(np.nan, (total, total))
        if total <= MOST_STORED:
            covariance = covariance.copy()
            for k, table in enumerate(tables):
                covariance[k * size : (k + 1) * size, k * size : (k + 1) * size] = table.covariance
        return cls(
            [name for table in tables for name in table.names],
            np.concatenate([table.estimates for table in tables]),
            np.concatenate([table.is_reference for table in tables]),
            np.concatenate([table.is_slope for table in tables]),
            np.concatenate([table.spreads for table in tables]),
            [*dict.fromkeys(note for table in tables for note in table.notes)],
            [reason for table in tables for reason in table.reasons],
            tables[0].kind,
            covariance,
            np.concatenate([table.errors for table in tables]),
            np.concatenate([table.shrinkage for table in tables]),
            min(table.degrees_of_freedom for table in tables),
        )

    def intervals(self, level: float = 0.95) -> Floats:
        """A row for each coefficient, with the lower and the upper end."""
        from scipy.special import ndtri, stdtrit

        if not 0 < level < 1:
            raise DataError(f"the level of an interval is between 0 and 1, not {level!r}")
        share, freedom = (1 + level) / 2, self.degrees_of_freedom
        width = ndtri(share) if freedom == math.inf else stdtrit(freedom, share)
        return np.asarray(self.estimates[:, None] + np.outer(self.errors, [-width, width]))

    @property
    def p_values(self) -> Floats:
        """Two-sided, against a true value of 0."""
        from scipy.special import ndtr, stdtr

        with np.errstate(all="ignore"):
            tail, freedom = -np.abs(self.estimates / self.errors), self.degrees_of_freedom
        return np.asarray(2 * (ndtr(tail) if freedom == math.inf else stdtr(freedom, tail)))

    @property
    def shown(self) -> Integers:
        return np.flatnonzero(~self.is_reference)

    @property
    def title(self) -> str:
        return f"{self.kind} error".capitalize().replace("Model", "Standard")

    def records(self) -> list[dict[str, object]]:
        (low, high), p = self.intervals().T, self.p_values
        return [
            {
                "name": self.names[k],
                "estimate": self.estimates[k],
                "error": self.errors[k],
                "low": low[k],
                "high": high[k],
                "p": p[k],
                "reason": self.reasons[k] or None,
            }
            for k in self.shown
        ]

    def rows(self) -> Iterator[list[str]]:
        """The header first. With no errors, a long table is cut to its largest."""
        shown = self.shown
        if set(self.reasons) <= {NO_ERRORS}:
            title, slopes = "Coefficient", np.flatnonzero(self.is_slope & ~self.is_reference)
            if self.kind is None and len(shown) > MOST_SHOWN:
                among = slopes if len(slopes) > _LARGEST else shown
                sizes = np.abs(self.estimates * self.spreads)[among]
                shown = among[np.argsort(-sizes, kind="stable")[:_LARGEST]]
                zeros = int(np.sum(self.estimates[among] == 0))
                title = f"The {_LARGEST} largest of {len(among):,}"
                title += " by standardised size" if (self.spreads != 1).any() else ""
                title += f" ({zeros:,} are 0)" if zeros else ""
            yield [title, "Estimate"]
            yield from ([self.names[k], f"{self.estimates[k] + 0:.6g}"] for k in shown)
            return
        (low, high), p = self.intervals().T, self.p_values
        remarks = [""] * any(self.reasons[k] for k in shown)
        yield ["Coefficient", "Estimate", self.title, "95% from", "to", "p", *remarks]
        for k in shown:
            cells = [
                f"{value:#.4g}".removesuffix(".") for value in (self.errors[k], low[k], high[k])
            ]
            cells.append("<1e-15" if p[k] < 1e-15 else f"{p[k]:#.2g}")
            cells = [""] * 4 if self.reasons[k] else cells
            estimate = f"{self.estimates[k] + 0:.6g}"
            yield [self.names[k], estimate, *cells, *(self.reasons[k] for _ in remarks)]

    @property
    def footnotes(self) -> list[str]:
        notes = [*self.notes]
        if self.log_likelihood is not None:
            fit = (
                f"Log-likelihood {self.log_likelihood:.4f}, AIC {self.aic:.3f}, BIC {self.bic:.3f}"
            )
            notes.insert(0, f"{fit}.")
        moved = np.abs(self.shrinkage) / np.where(self.errors > 0, self.errors, np.nan)
        if np.nanmax(moved, initial=0) > 0:
            notes.append(
                "The errors are those of the penalised fit, and leave out its bias. The penalty "
                f"moves {quoted(self.names[np.nanargmax(moved)])} most, by about "
                f"{np.nanmax(moved):.2g} times its error."
            )
        return notes

    def __repr__(self) -> str:
        rows = [*self.rows()]
        for column in range(1, min(6, len(rows[0]))):
            width = max(len(row[column]) for row in rows)
            for row in rows:
                row[column] = row[column].rjust(width)
        notes = ["", *map(printable, self.footnotes)] if self.footnotes else []
        return "\n".join([*in_columns(rows), *notes])
