"""The part of a page that shows a path."""

from prspec.api.experiment.paths import Path
from prspec.compiler.explain.html import Part, paragraph, table
from prspec.report.figures import figure, why_no_plots


def section(path: Path) -> Part:
    markup = [paragraph(f"{len(path.values):,} values of {path.over}, {path.method}.")]
    markup += [paragraph(warning, "warning") for warning in path.warnings]
    markup += [paragraph(note, "note") for note in filter(None, [*path.notes, why_no_plots()])]
    if not why_no_plots():
        from prspec import plot

        caption = f"The weights as {path.over} changes."
        markup.append(figure(lambda ax: plot.coefficient_path(path, ax=ax), caption))
        if path.cv:
            caption = "The held-out score, with one standard error on each side."
            markup.append(figure(lambda ax: plot.cv_curve(path, ax=ax), caption))
    header, *rows = path.rows()
    return Part("Path", "\n".join([*markup, table(rows, header, numeric=True)]))
