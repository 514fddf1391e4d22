"""The `train` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import common, decisions, destinations, large, reporting, summarising
from prspec.progress import progress_bar

if TYPE_CHECKING:
    from prspec.data.encoded import Encoded
    from prspec.training import Fitted


def train(
    spec: common.SpecArgument,
    data: common.DataArgument,
    shared: common.Shared,
    *,
    tol: Annotated[
        float | None, typer.Option(metavar="X", help="The tolerance to stop at.")
    ] = None,
    multiclass: common.Multiclass = None,
    priors: decisions.Priors = None,
    costs: decisions.Costs = None,
    holdout: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Stop early, on this share of the rows.")
    ] = None,
    cache_size: Annotated[
        float | None, typer.Option(metavar="MB", help="A kernel machine's cache. Default: 200.")
    ] = None,
    test: Annotated[str | None, typer.Option(metavar="DATA", help="Also score on this.")] = None,
    cv: Annotated[int | None, typer.Option(metavar="K", help="Also cross-validate.")] = None,
    fold_order: common.FoldOrder = "shuffled",
    metric: common.MetricName = None,
    wanted: summarising.Wanted,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Save the model, for `prspec predict`.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page of results and plots.")
    ] = None,
    scale: large.Scale,
    as_json: common.AsJson = False,
) -> None:
    """Train a spec on a table, and score it.

    \b
    prspec train specs/perceptron.yaml sample:digits --cv 5
    prspec train focal visits.csv --target outcome --set gamma=1.5 --test later.csv
    prspec train logistic visits.xlsx --standardize --out visits.prspec
    prspec train logistic visits.csv --summary --metric auc --cv 5
    prspec train logistic clicks/ --scheduler local --resume
    """
    from prspec.api.experiment import comparison, summary
    from prspec.api.experiment.metrics import METRICS, metric_name
    from prspec.api.experiment.saving import saved
    from prspec.language import load_spec

    loaded = load_spec(spec)
    usual, name = metric_name(loaded), metric_name(loaded, asked=metric)
    wanted.check(loaded, shared, held_out=bool(holdout))
    cv = 5 if cv is None and fold_order != "shuffled" else cv
    if out:
        destinations.check_for_model(out, inputs=[spec, data, test])
    if report:
        reporting.check(report, out, inputs=[spec, data, test])
    own = {"tol": tol, "multiclass": multiclass, "holdout": holdout, "cache_size": cache_size}
    options = shared.options(loaded, shared.constants, average=scale.average, **own)
    keeping = scale.checkpointing([spec, data, test, out, report])
    needs_rows = "--report" if report else "--cv" if cv is not None else None
    needs_rows = needs_rows or ("--holdout with --group" if holdout and shared.group else None)
    needs_rows = needs_rows or wanted.needs_rows(loaded, shared)
    rows = scale.training_rows(data, loaded, shared, needs_rows)
    classes = rows.source.labels
    options = common.on_table(loaded, options, rows.encoder, classes)
    options = replace(
        options, priors=decisions.priors(priors, classes), costs=decisions.costs(costs, classes)
    )
    wanted.check_levels(rows)
    how = {"whole": bool(report), "for_loss": name == "loss"}
    held_back = scale.test_rows(test, rows, shared.encoding, **how) if test else None
    if cv is not None and rows.table:  # a bad count fails before a long run, not after
        comparison.splits(rows.table, cv, shared.seed, fold_order)

    with keeping as journal:
        folds = comparison.Candidate(loaded, replace(options, checkpoint=journal))
        fitted = common.trained(loaded, rows, folds.options)
        if out:  # before anything else can fail
            destinations.save(out, saved(fitted, rows, options))
        if cv is not None and rows.table:
            with progress_bar(f"{cv} folds") as progress:
                given = rows.table, METRICS[name], cv, shared.standardize
                comparison.evaluate([folds], *given, progress, fold_order)
            if folds.error:
                raise folds.error
    common.tell("note (test set)", held_back.notes if held_back else ())
    if (failed := len(folds.scores) - folds.converged) and fitted.report.converged:
        common.tell("warning", [f"Training did not converge in {failed} of the {cv} folds."])

    facts = [*summary.about_fit(fitted, rows.target_name, classes, rows.rows)]
    result, scored = _record(fitted, rows), held_back.source if held_back else None
    for key in dict.fromkeys([usual, name]):
        result[f"train_{key}"] = on_train = METRICS[key].over(fitted, rows.source)
        on_test = None if scored is None else METRICS[key].over(fitted, scored)
        result |= {f"test_{key}": on_test} if held_back else {}
        facts += summary.about_scores(METRICS[key], on_train, on_test, folds.scores * (key == name))
    if folds.scores:
        result |= {f"cv_{name}": folds.mean, "cv_std": folds.spread, "cv_scores": folds.scores}
    more, record = summary.about_imbalance(fitted, rows.source, scored)
    facts, result = facts + more, result | record
    table = wanted.table(fitted, rows, options, printed=not as_json)
    if as_json:
        common.print_json(result | (summarising.record(table) if table else {}))
    else:
        common.print_table(facts)
        if table:
            print(f"\n{table}")
    if report:
        table = table if wanted.kind else wanted.for_report(fitted, rows, options)
        reporting.write(report, fitted, options, rows, held_back, facts, table)


def _record(fitted: "Fitted", rows: "Encoded") -> dict[str, Any]:
    from prspec.language.primal import KernelSpec

    report, origin = fitted.report, rows.encoder.schema.origin
    record = {
        "spec": fitted.spec.name,
        "constants": {**fitted.constants, **fitted.arrays},
        "target": origin.target_names if origin.targets else rows.target_name,
        "samples": rows.rows,
        "features": fitted.n_features,
        "feature_names": rows.encoder.feature_names,
        "classes": rows.source.labels,
        "multiclass": fitted.strategy,
        "criterion": report.criterion,
        "epochs": len(report.history),
        "updates": report.updates,
        "converged": report.converged,
        "stop_reason": report.stop_reason,
        "warnings": report.warnings,
        "weights": fitted.weights,
    }
    if fitted.statistics:
        record["statistics"] = fitted.statistics
    if isinstance(fitted.spec, KernelSpec):
        from prspec.training.dual import summary

        record |= summary(fitted)
    return record
