"""A spec's columns, several targets, array constants and groups, from the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy.special import logsumexp, xlogy
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import cross_validate

import prspec
from prspec.api.experiment.comparison import folds
from prspec.data import read_dataset


@pytest.fixture
def table(tmp_path, multi_ridge):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"age": rng.normal(50, 9, 400), "years": rng.uniform(1, 9, 400)})
    rows["town"] = ["Ely", *rng.choice(["Ayr", "Bath", "Cork"], 399)]
    rows["status"] = rng.integers(1, 3, 400)
    rows["died"] = rows.status.map({1: "no", 2: "Yes"})
    rows["old"] = rows.age + rng.normal(0, 5, 400) > 50
    rows["claims"] = rng.poisson(rows.years * np.exp(rows.age / 50))
    rows.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "ridge.yaml").write_text(json.dumps(multi_ridge))
    return rows


def only(table, *kept):
    return [f"--drop={name}" for name in table if name not in kept]


def weights(ran):
    found = ran.json["weights"]
    return found | dict(zip(ran.json["feature_names"], np.transpose(found["w"]), strict=True))


@pytest.mark.parametrize("how", ["--no-stream", "--stream"])
def test_a_column_is_no_feature_and_is_never_standardised(cli, table, small_blocks, how):
    options = *only(table, "age", "years", "claims"), "--column", "exposure=years", how
    ran = cli(
        "train",
        "poisson-rate",
        "t.csv",
        *options,
        "--standardize",
        "--test=t.csv",
        "--out=m",
        "--json",
    )
    assert ran.json["feature_names"] == ["age"]
    peer = PoissonRegressor(alpha=0, tol=1e-12, solver="newton-cholesky")
    rates = peer.fit(table[["age"]], table.claims / table.years, table.years).predict(
        table[["age"]]
    )
    expected = rates * table.years
    assert ran.json["test_rmse"] == pytest.approx(np.mean((expected - table.claims) ** 2) ** 0.5)
    assert_allclose(np.double(cli("predict", "m", "t.csv", how).labels), expected, rtol=1e-6)
    other = cli("predict", "m", "t.csv", "--column", "exposure=status")
    assert_allclose(np.double(other.labels), rates * table.status, rtol=1e-6)
    model = prspec.load_model("m")
    assert_allclose(model.predict(table), expected, rtol=1e-6)
    assert_allclose(model.predict(table[["age"]], columns={"exposure": 1}), rates, rtol=1e-6)

    model = prspec.Regressor("poisson-rate")
    model.fit(table[["years", "age"]], table.claims, columns={"exposure": "years"})
    prspec.save_model(model, "p")
    assert_allclose(np.double(cli("predict", "p", "t.csv").labels), expected, rtol=1e-6)

    table.loc[298, "years"] = 0
    table.to_csv("t.csv", index=False)
    for command in (("train", "poisson-rate", "t.csv", *options), ("predict", "m", "t.csv", how)):
        assert "row 300, column `years`: `exposure` must be positive" in cli(*command, status=2).err


def test_a_flag_may_be_words_or_a_code(cli, table):
    def train(column, status=0):
        options = *only(table, "age", "years"), "--target=years", "--json", "--out=m"
        return cli("train", "weibull", "t.csv", "--column", column, *options, status=status)

    assert "--column event=status==2" in train("event=status", 2).err
    assert "`3`, which no row has" in train("event=status==3", 2).err
    ways = "event=died", "event=status==2", "event=status!=1", "event=died==yes"
    model = prspec.Regressor("weibull").fit(table[["age"]], table.years, columns=table.status == 2)
    for way in ways:
        assert train(way).json["criterion"] == pytest.approx(model.criterion_)
    table[["age"]].to_csv("new.csv", index=False)  # prediction does not read the flag
    assert_allclose(np.double(cli("predict", "m", "new.csv").labels), model.predict(table[["age"]]))


@pytest.mark.usefixtures("uncompiled")
def test_a_column_for_each_class_is_streamed(cli, table, small_blocks):
    table = table.assign(p=1 / (1 + np.exp(10 - table.age / 5))).assign(q=lambda t: 1 - t.p)
    table[["age", "p", "q", "old"]].to_csv("t.csv", index=False)
    model = prspec.Classifier("distillation")
    model.fit(table[["age"]], table.old, columns={"teacher": table[["q", "p"]]})
    ran = cli("train", "distillation", "t.csv", "--column=teacher=q,p", "--stream", "--json")
    assert ran.json["criterion"] == pytest.approx(model.criterion_)
    assert "from `q`, `p`, for `False`, `True`" in ran.err
    assert "names 1" in cli("train", "distillation", "t.csv", "--column=teacher=q", status=2).err


@pytest.mark.parametrize("how", ["--no-stream", "--stream"])
def test_several_labels(cli, table, small_blocks, how):
    options = "--target=died", "--target=old", *only(table, "age", "died", "old"), how
    ran = cli(
        "train", "multilabel-logistic", "t.csv", *options, "--test=t.csv", "--out=m", "--json"
    )
    truth = np.c_[table.status == 2, table.old]
    model = prspec.Classifier("multilabel-logistic").fit(table[["age"]], truth)
    assert ran.json["target"] == ["died", "old"]
    assert ran.json["test_label-accuracy"] == (model.predict(table[["age"]]) == truth).mean()
    header, *rows = cli("predict", "m", "t.csv", "--probabilities", how).rows
    assert header == ["died", "old", "P(died)", "P(old)"]
    expected = np.c_[model.predict(table[["age"]]), model.predict_proba(table[["age"]])]
    assert_allclose(np.double(rows), expected, atol=1e-6)


def test_elements_are_set_by_name_in_every_fold(cli, table):
    data = (
        "ridge.yaml",
        "t.csv",
        "--target=claims,years",
        *only(table, *table.columns[:3], "claims"),
    )
    settings = "--set=factor=2", "--set=factor[town]=5", "--set=factor[town=Cork]=1e9"
    ran = cli("train", *data, *settings, "--set=importance[years]=3", "--cv=3", "--json")
    assert ran.json["constants"] == {
        "lambda": 0.1,
        "factor": [2, 5, 5, 1e9, 5],
        "importance": [1, 3],
    }
    assert_allclose(weights(ran)["town=Cork"], 0, atol=1e-8)
    assert_allclose(ran.json["statistics"]["centre"], table[["claims", "years"]].mean())

    # One fold lacks Ely, and each has its own means.
    fold = folds(read_dataset("t.csv", regression=True), 3, 0)
    for number, score in enumerate(ran.json["cv_scores"]):
        X, y = pd.get_dummies(table[["age", "town"]], dtype=float), table[["claims", "years"]]
        rest, held = fold != number, fold == number
        constants = {"factor": [2, 5, 5, 1e9, 5], "importance": [1, 3]}
        model = prspec.Regressor("ridge.yaml", constants).fit(X[rest], y[rest])
        assert score == pytest.approx(
            np.mean((model.predict(X[held]) - y[held]).values ** 2) ** 0.5
        )
    listed = cli(
        "compare", *data, "--set=factor=2,5,5,1e9,5", "--set=importance=1,3", "--cv=3", "--json"
    )
    assert listed.json["results"][0]["scores"] == ran.json["cv_scores"]
    assert "Best: --set 'factor[age]=0'" in cli("search", *data, "--grid=factor[age]=1e9,0").out


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("poisson-rate", "as in --column exposure=COL"),
        ("poisson-rate --column exposur=years", "Did you mean `exposure`"),
        ("poisson-rate --column exposure=years,age", "name one column"),
        ("logistic --column exposure=years", "It has: none"),
        ("logistic --target old --target died", "takes one target"),
        ("logistic --set lambda=1,2", "is one number"),
        ("multilabel-logistic", "Name each with --target"),
        ("multilabel-logistic --target old --target status", "must be 0 or 1, not `2`"),
        ("ridge.yaml --target claims --set factor[ag]=0", "Did you mean `age`"),
        ("ridge.yaml --target claims --set factor=1,2", "needs 9 values"),
        ("ordinal --target town", "only the alphabet"),
        ("ordinal --target town --stream", "--classes"),
    ],
)
def test_a_slip_is_named(cli, table, command, complaint):
    spec, *options = command.split()
    assert complaint in cli("train", spec, "t.csv", *options, status=2).err


def test_folds_keep_groups_whole_and_classes_even(table, tmp_path):
    table["ward"] = [f"{'0' * (k % 2)}{k % 19}" for k in range(400)]  # 07 is not 7
    table.to_csv(tmp_path / "t.csv", index=False)
    data = read_dataset(tmp_path / "t.csv", target="old", group="ward")
    table["fold"] = folds(data, 4, 0)
    assert "ward" not in data.features.names and len(data.group.values) == 38
    assert (table.groupby("ward").fold.nunique() == 1).all()
    assert np.ptp(pd.crosstab(table.fold, table.old).to_numpy(), axis=0).max() < 10


@pytest.fixture
def published(cli, reference_data):
    def train(spec, name, options):
        path = reference_data / "models" / f"{name}.csv"
        return cli("train", spec, path, *options.split(), "--json")

    return train


def test_insurance(published, cli, reference_data):
    ran = published(
        "poisson-rate", "Insurance", "--column exposure=Holders --categorical District --out m"
    )
    w = weights(ran)
    found = [w[f"District={k}"] - w["District=1"] for k in (2, 3, 4)]
    assert_allclose(found, [0.025868, 0.038524, 0.234205], atol=1e-6)
    claims = pd.read_csv(path := reference_data / "models/Insurance.csv").Claims
    means = np.double(cli("predict", "m", path).labels)
    deviance = 2 * (xlogy(claims, claims / means) - claims + means).sum()
    assert deviance == pytest.approx(51.42003, abs=1e-5)


def test_recreation_demand(published):
    ran = published("negative-binomial", "RecreationDemand", "--target trips")
    w = weights(ran)
    expected = [-1.12194, 0.72200, 0.61214, -0.02606, 0.66917, 0.04801, -0.09269, 0.03884, 1.37126]
    assert_allclose([w["w0"], *w["w"], np.exp(-w["log_theta"])], expected, atol=1e-5)
    assert ran.json["criterion"] * ran.json["samples"] == pytest.approx(825.6, abs=0.05)


def test_affairs(published):
    options = "--target affairs --drop gender --drop children --drop education"
    w = weights(published("tobit", "Affairs", options))
    expected = [8.1742, -0.1793, 0.5541, -1.6862, 0.3261, -2.2850, 2.1099]
    assert_allclose([w["w0"], *w["w"], w["log_scale"]], expected, atol=1e-4)


def test_housing(published):
    w = weights(
        published("ordinal", "housing", "--target Sat --classes Low,Medium,High --weights Freq")
    )
    found = [w[f"Infl={level}"] - w["Infl=Low"] for level in ("Medium", "High")]
    found += [w[f"Type={level}"] - w["Type=Tower"] for level in ("Apartment", "Atrium", "Terrace")]
    cuts = np.array(w["cut"]) - w["Infl=Low"] - w["Type=Tower"] - w["Cont=Low"]
    expected = [0.5663937, 1.2888191, -0.5723501, -0.3661866, -1.0910149, 0.3602841]
    assert_allclose([*found, -w["Cont=Low"], *cuts], [*expected, -0.4961353, 0.6907083], atol=1e-5)


@pytest.mark.parametrize("how", ["--no-stream", "--stream"])
def test_lung(published, how):
    others = " --drop ".join(["", "inst", "ph.karno", "pat.karno", "meal.cal", "wt.loss"])
    options = f"--target time --column event=status==2 --complete {how}{others}"
    w = weights(ran := published("weibull", "lung", options))
    assert ran.json["samples"] == 227
    found = [w["w0"], w["sex"], w["age"], w["ph.ecog"], np.exp(w["log_scale"])]
    assert_allclose(found, [6.273435, 0.401091, -0.007475, -0.339638, 0.731109], atol=1e-6)


def test_rossi(published, reference_data):
    path = reference_data / "models/rossi.csv"
    ran = published("cox", "rossi", f"--target week --column event=arrest --test {path}")
    expected = [-0.3794222, -0.0574377, 0.3138998, -0.1497957, -0.4337039, -0.0848711, 0.0914971]
    assert_allclose(ran.json["weights"]["w"], expected, atol=1e-6)
    assert 432 * ran.json["test_loss"] == pytest.approx(658.7477, abs=1e-4)


def test_travel_mode(cli, reference_data):
    rows = pd.read_csv(reference_data / "models/TravelMode.csv")
    modes = pd.get_dummies(rows["mode"], dtype=int)
    rows = rows[["gcost", "wait"]].assign(
        air=modes.air,
        rich=rows.income * modes.air,
        train=modes.train,
        bus=modes.bus,
        who="no. " + rows.individual.astype(str),
        choice=rows.choice,
    )
    rows.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    ran = cli("train", "conditional-logit", "t.csv", "--group=who", "--test=t.csv", "--json")
    expected = [-0.0155015, -0.0961246, 5.2074329, 0.0132870, 3.8690357, 3.1631903]
    assert_allclose(ran.json["weights"]["w"], expected, atol=2e-5)
    assert 840 * ran.json["test_loss"] == pytest.approx(199.1284, abs=1e-4)


def test_groups_reach_the_loss_in_every_fold(cli, table):
    table["ward"] = np.random.default_rng(0).permutation([f"w{k % 50}" for k in range(400)])
    table[["age", "years", "ward", "old"]].to_csv("t.csv", index=False)
    X, fold = table[["age", "years"]], folds(read_dataset("t.csv", group="ward"), 3, 0)
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]
    with sklearn.config_context(enable_metadata_routing=True):
        model, given = prspec.Classifier("conditional-logit"), {"groups": table.ward}
        found = cross_validate(model, X, table.old, cv=splits, params=given, return_estimator=True)
    expected = []
    for fitted, (_, held) in zip(found["estimator"], splits, strict=True):
        g = pd.Series(X.iloc[held] @ fitted.coef_[0])
        expected.append(((g.groupby(table.ward).transform(logsumexp) - g) * table.old).mean())
    data = "conditional-logit", "t.csv", "--group=ward"
    ran = cli("train", *data, "--cv=3", "--json", "--report=r.html")
    assert_allclose(ran.json["cv_scores"], expected)
    assert "Training loss" in Path("r.html").read_text("utf-8")
    assert "no metric suits" in cli("compare", "logistic", *data, status=2).err
    assert "neither streamed" in cli("train", *data, "--stream", status=2).err
