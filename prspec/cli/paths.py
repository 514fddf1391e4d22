"""The `path` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import common, destinations, reporting
from prspec.cli.comparing import parse_grid
from prspec.errors import DataError
from prspec.progress import progress_bar
from prspec.wording import quoted

if TYPE_CHECKING:
    from prspec.api.experiment import paths

_FOLDS_FOR_A_MODEL = 5


def path(
    spec: common.SpecArgument,
    data: common.DataArgument,
    shared: common.Shared,
    *,
    over: Annotated[str, typer.Option(metavar="NAME", help="The constant to vary.")] = "lambda",
    values: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="As in 1,0.1,0.01, or 1e-4..1:30. Default: from where all weights are zero.",
        ),
    ] = None,
    cv: Annotated[
        str | None,
        typer.Option(metavar="K|loo", help="Choose by K folds, or by leave-one-out from one fit."),
    ] = None,
    folds: common.FoldOrder = "shuffled",
    metric: common.MetricName = None,
    multiclass: common.Multiclass = None,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Save the best. Implies --cv 5.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with the path's plots.")
    ] = None,
    as_json: common.AsJson = False,
) -> None:
    """Train a spec for many values of one constant, and choose among them.

    \b
    prspec path lasso sample:diabetes --cv 10 --report path.html
    prspec path logistic sample:breast-cancer --standardize --cv loo --out best.prspec
    prspec path huber sample:diabetes --over delta --values 1..100:9 --cv 5 --metric mae
    """
    from prspec.api.experiment import comparison, paths
    from prspec.api.experiment.metrics import metric_name
    from prspec.api.experiment.saving import saved
    from prspec.data.encoded import Encoded
    from prspec.data.source import InMemory
    from prspec.language import load_spec
    from prspec.training.paths import checked

    loaded = checked(load_spec(spec), over)
    given = None if values is None else paths.checked_values(_values(over, values))
    name = metric_name(loaded, asked=metric or "loss")
    if cv is None and (out or metric or folds != "shuffled"):
        cv = str(_FOLDS_FOR_A_MODEL)
    if not (cv in (None, "loo") or str(cv).isdecimal()) or (cv == "loo" and folds != "shuffled"):
        raise DataError(f"--cv is a number of folds, or loo without --folds; not {quoted(str(cv))}")
    if out:
        destinations.check_for_model(out, inputs=[spec, data])
    if report:
        reporting.check(report, out, inputs=[spec, data])
    options = shared.options(loaded, shared.constants, multiclass=multiclass)
    rows = Encoded.for_training(table := shared.dataset(data, loaded), shared.standardize)
    assert isinstance(rows.source, InMemory)
    options = common.on_table(loaded, options, rows.encoder, rows.source.labels)
    held_out: paths.Folds | str | None = cv
    if cv and cv != "loo":
        masks = comparison.splits(table, int(cv), shared.seed, folds)
        encoded = comparison.encoded_folds(table, masks, shared.standardize, [loaded])
        each = (paths.Fold(f.rest, f.held, f.options(loaded, options)) for f in encoded)
        held_out = paths.Folds(int(cv), each)
    with progress_bar(loaded.name) as progress:
        own = replace(options, progress=progress, feature_names=rows.encoder.feature_names)
        found = paths.follow(loaded, rows.source, own, over, given, held_out, name)
    common.tell("note", [*rows.encoder.notes, *found.notes])
    common.tell("warning", found.warnings)
    if out and found.chosen:
        best = replace(options, constants={**(options.constants or {}), over: found.best})
        destinations.save(out, saved(found.chosen, rows, best))
    if as_json:
        common.print_json(_record(found) | {"target": rows.target_name, "samples": rows.rows})
    else:
        print(f"Predicting `{rows.target_name}` in {rows.rows:,} samples, {found.method}\n")
        common.print_table(found.rows())
        if found.best is not None:
            print(f"\nBest: --set {over}={found.best:.6g}")
            print(f"Within one standard error: --set {over}={found.one_se:.6g}")
    if report:
        reporting.write_path(report, found)


def _values(over: str, text: str) -> list[float]:
    try:
        (values,) = parse_grid([f"{over}={text}"]).values()
    except DataError:
        raise DataError(
            f"--values takes 1,2,3, or LOW..HIGH:COUNT with 0 < LOW < HIGH; not {quoted(text)}"
        ) from None
    return values


def _record(found: "paths.Path") -> dict[str, Any]:
    names = ["over", "values", "criteria", "converged", "nonzero", "weights"]
    names += ["metric", "cv", "scores", "errors", "best", "one_se"] if found.cv else []
    record = {"spec": found.fits[0].spec.name, "feature_names": found.features}
    return record | {"classes": found.labels} | {name: getattr(found, name) for name in names}
