"""The `train` command."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prspec.cli import common, decisions, destinations, large, reporting
from prspec.progress import progress_bar

if TYPE_CHECKING:
    from prspec.experiment import AnyDataset, TableModel

_WEIGHTS_SHOWN = 12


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
    multiclass: Annotated[
        str | None, typer.Option(metavar="HOW", help="one-vs-rest, one-vs-one or kesler.")
    ] = None,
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
    from dataclasses import replace

    import numpy as np

    from prspec import experiment
    from prspec.data import Dataset
    from prspec.data.dataset import Choice
    from prspec.spec import load_spec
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
    reader = large.Reader(context.with_resource(ExitStack()), stream, scheduler, average)
    regression = loaded.task == "regression"
    choice = Choice(data, target, drop or (), regression, categorical or (), keep or ())
    needs_rows = "--report" if report else "--cv" if cv is not None else ""
    dataset = reader.training(loaded, choice, standardize=standardize, needs_rows=needs_rows)
    common.tell("note", dataset.notes)
    classes = () if dataset.regression else dataset.classes
    options = replace(
        options,
        average=average,
        priors=decisions.priors(priors, classes),
        costs=decisions.costs(costs, classes),
    )
    held_back = reader.test(test, dataset, standardize, whole=bool(report)) if test else None
    if cv is not None and isinstance(dataset, Dataset):
        experiment.folds(dataset, cv, seed)  # a bad count fails before a long run, not after

    runs = []
    with keeping as journal:
        with progress_bar(loaded.name) as progress:
            own = replace(options, progress=progress, checkpoint=journal)
            model = experiment.train(loaded, dataset, own, standardize=standardize)
        common.tell("note", model.encoder.notes)
        common.tell("warning", model.fitted.report.warnings)
        if out:  # before anything else can fail
            destinations.save(out, model.saved(options))
        train_score = model.score(dataset)
        if cv is not None and isinstance(dataset, Dataset):
            with progress_bar(f"{cv} folds") as progress:
                own = replace(own, progress=progress)
                runs = [
                    *experiment.cross_validate(loaded, dataset, own, cv, standardize=standardize)
                ]
    result = _summary(model, dataset)
    if loaded.family == "dual":
        from prspec.training.dual import summary

        result |= summary(model.fitted)
    metric = "rmse" if dataset.regression else "accuracy"
    result[f"train_{metric}"] = train_score
    if held_back:
        notes = list(held_back.notes)
        result[f"test_{metric}"] = model.score(held_back, notes)
        common.tell("note (test set)", notes)
    if runs:
        scores = [score for score, _ in runs]
        result |= {f"cv_{metric}": np.mean(scores), "cv_std": np.std(scores), "cv_scores": scores}
        failed = sum(not fitted.report.converged for _, fitted in runs)
        if failed and result["converged"]:
            common.tell("warning", [f"Training did not converge in {failed} of the {cv} folds."])
    if as_json:
        common.print_json(result)
    else:
        common.print_table(_summary_rows(result, metric))
    if report and isinstance(dataset, Dataset):
        reporting.write(report, model, options, dataset, held_back, _summary_rows(result, metric))


def _summary(model: "TableModel", dataset: "AnyDataset") -> dict[str, Any]:
    fitted, report = model.fitted, model.fitted.report
    return {
        "spec": fitted.spec.name,
        "constants": fitted.constants,
        "target": dataset.target_name,
        "samples": len(dataset),
        "features": fitted.n_features,
        "feature_names": list(model.encoder.feature_names),
        "classes": list(model.classes),
        "multiclass": fitted.strategy,
        "criterion": report.criterion,
        "epochs": len(report.history),
        "updates": report.updates,
        "converged": report.converged,
        "stop_reason": report.stop_reason,
        "warnings": report.warnings,
        "weights": fitted.weights,
    }


def _summary_rows(result: dict[str, Any], metric: str) -> list[tuple[str, str]]:
    def score(value: float) -> str:
        return f"{value:.2%}" if metric == "accuracy" else f"{value:.6g}"

    classes = result["classes"]
    target = result["target"]
    if len(classes) == 2:
        target += f": {classes[0]} (negative) and {classes[1]} (positive)"
    elif classes:
        target += f": {len(classes)} classes" + f", {result['multiclass']}" * bool(
            result["multiclass"]
        )
    constants = ", ".join(f"{name} = {value:g}" for name, value in result["constants"].items())
    name = "accuracy" if metric == "accuracy" else "RMSE"
    rows = [
        ("Spec", result["spec"] + f" ({constants})" * bool(constants)),
        ("Data", f"{result['samples']:,} samples, {result['features']:,} features"),
        ("Target", target),
        ("Converged", f"{'yes' if result['converged'] else 'no'}: {result['stop_reason']}"),
        *[("Epochs", f"{result['epochs']:,}, with {result['updates']:,} updates")]
        * bool(result["epochs"]),
        *[("Criterion", f"{result['criterion']:.8g}")] * (not math.isnan(result["criterion"])),
    ]
    if "support_vectors" in result:
        many = len(classes) > 2
        rows.append(("Support vectors", f"{result['support_vectors']:,}"))
        rows.append(("Least margin" if many else "Margin", f"{result['margin']:.6g}"))
        rows.append(("KKT residual", f"{result['kkt_residual']:.1e}"))
        rows += [] if many else [("Bias", f"{result['weights']['bias']:.6g}")]
    elif sum(array.size for array in result["weights"].values()) <= _WEIGHTS_SHOWN:
        for weight, array in result["weights"].items():
            rows.append((f"Weight {weight}", "  ".join(f"{value:.6g}" for value in array.flat)))
    rows.append((f"Training {name}", score(result[f"train_{metric}"])))
    if f"test_{metric}" in result:
        rows.append((f"Test {name}", score(result[f"test_{metric}"])))
    if "cv_scores" in result:
        spread = f"{score(result[f'cv_{metric}'])} ± {score(result['cv_std'])}"
        rows.append((f"{len(result['cv_scores'])}-fold {name}", spread))
    return rows
