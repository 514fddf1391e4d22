"""The `train` command."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import common, decisions, destinations, large, reporting
from prspec.progress import progress_bar

if TYPE_CHECKING:
    from prspec.data.encoded import Encoded
    from prspec.training import Fitted


def train(
    context: typer.Context,
    spec: common.SpecArgument,
    data: common.DataArgument,
    target: common.Target = None,
    drop: common.Drop = None,
    keep: common.Keep = None,
    categorical: common.Categorical = None,
    settings: common.Settings = None,
    epochs: common.Epochs = None,
    tol: Annotated[
        float | None, typer.Option(metavar="X", help="The tolerance to stop at.")
    ] = None,
    seed: common.Seed = 0,
    standardize: common.Standardize = False,
    multiclass: common.Multiclass = None,
    balanced: common.Balanced = False,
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
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Save the model, for `prspec predict`.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page of results and plots.")
    ] = None,
    stream: large.Stream = None,
    scheduler: large.Scheduler = None,
    average: large.Average = False,
    resume: large.Resume = False,
    checkpoint: large.CheckpointFile = None,
    checkpoint_every: large.CheckpointEvery = 10,
    as_json: common.AsJson = False,
) -> None:
    """Train a spec on a table, and score it.

    \b
    prspec train specs/perceptron.yaml sample:digits --cv 5
    prspec train focal visits.csv --target outcome --set gamma=1.5 --test later.csv
    prspec train logistic visits.xlsx --standardize --out visits.prspec
    prspec train logistic clicks/ --scheduler local --resume
    """

    from prspec.api.experiment import comparison, fitting, summary
    from prspec.api.experiment.metrics import METRICS, metric_name
    from prspec.data.dataset import Choice
    from prspec.language import load_spec
    from prspec.training import Options

    loaded = load_spec(spec)
    if out:
        destinations.check_for_model(out, inputs=[spec, data, test])
    if report:
        reporting.check(report, out, inputs=[spec, data, test])
    chosen: Any = multiclass
    options = Options(
        constants=loaded.constants_with(common.constants(settings)),
        epochs=epochs,
        tol=tol,
        multiclass=chosen,
        class_weight="balanced" if balanced else None,
        holdout=holdout,
        cache_size=cache_size,
        seed=seed,
    )
    keeping = large.checkpointing(
        checkpoint, resume, checkpoint_every, [spec, data, test, out, report]
    )
    context.with_resource(large.termination_interrupts())
    needs_rows = "--report" if report else "--cv" if cv is not None else ""
    reader = large.Reader(
        context.with_resource(ExitStack()), stream, scheduler, average, needs_rows
    )
    regression = loaded.task == "regression"
    choice = Choice(data, target, drop or (), regression, categorical or (), keep or ())
    rows = reader.training(loaded, choice, standardize)
    classes = rows.source.labels
    options = replace(
        options,
        average=average,
        priors=decisions.priors(priors, classes),
        costs=decisions.costs(costs, classes),
    )
    held_back = reader.test(test, rows, whole=bool(report)) if test else None
    if cv is not None and rows.table:
        comparison.folds(rows.table, cv, seed)  # a bad count fails before a long run, not after

    metric = metric_name(loaded)
    with keeping as journal:
        folds = comparison.Candidate(loaded, replace(options, checkpoint=journal))
        fitted = common.trained(loaded, rows, folds.options)
        if out:  # before anything else can fail
            destinations.save(out, fitting.saved(fitted, rows, options))
        train_score = METRICS[metric].over(fitted, rows.source)
        if cv is not None and rows.table:
            with progress_bar(f"{cv} folds") as progress:
                comparison.evaluate([folds], rows.table, METRICS[metric], cv, standardize, progress)
            if folds.error:
                raise folds.error
    test_score = common.score_on_test(fitted, held_back, METRICS[metric]) if held_back else None
    if (failed := len(folds.scores) - folds.converged) and fitted.report.converged:
        common.tell("warning", [f"Training did not converge in {failed} of the {cv} folds."])

    facts = [
        *summary.about_fit(fitted, rows.target_name, classes, rows.rows),
        *summary.about_scores(fitted, train_score, test_score, folds.scores),
    ]
    if as_json:
        result = _record(fitted, rows) | {f"train_{metric}": train_score}
        if held_back:
            result[f"test_{metric}"] = test_score
        if folds.scores:
            result |= {
                f"cv_{metric}": folds.mean,
                "cv_std": folds.spread,
                "cv_scores": folds.scores,
            }
        common.print_json(result)
    else:
        common.print_table(facts)
    if report:
        reporting.write(report, fitted, options, rows, held_back, facts)


def _record(fitted: "Fitted", rows: "Encoded") -> dict[str, Any]:
    report = fitted.report
    record = {
        "spec": fitted.spec.name,
        "constants": fitted.constants,
        "target": rows.target_name,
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
    if fitted.spec.family == "dual":
        from prspec.training.dual import summary

        record |= summary(fitted)
    return record
