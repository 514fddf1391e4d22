"""Exported models, run from the written files and compared with the estimator."""

import csv
import ctypes
import shutil

import check_exports
import mpmath
import numpy as np
import pytest
import sympy as sp
from fuzzing.random_specs import spec_for

import prspec
from prspec.api.export import runtimes
from prspec.compiler import stages
from prspec.compiler.ir import definitions, functions
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.standalone import Field, Predictor
from prspec.compiler.ir.symbols import Index, Read, Where
from prspec.language import load_spec

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
    pytest.mark.filterwarnings("ignore::prspec.TrainingWarning"),
]
COSTS = np.array([[0, 1, 4, 2], [3, 0, 1, 1], [1, 5, 0, 2], [2, 1, 1, 0]])


def call(library, name, X, width):
    out = np.empty((len(X), width))
    for x, row in zip(np.ascontiguousarray(X, float), out, strict=True):
        library[name](ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(row.ctypes.data))
    return out


def assert_exports_agree(model, X, folder, **columns):
    for suffix in ("c", "onnx"):
        assert "agrees with prspec" in prspec.export(model, folder / f"m.{suffix}")
    library = runtimes.compiled((folder / "m.c").read_text("utf-8"), "-O2", "-pedantic")
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(None, {"X": X, **columns}), strict=True))
    row, given = np.column_stack([X, *columns.values()]), {"columns": columns or None}
    if isinstance(model, prspec.Regressor):
        expected = {"value": model.predict(X, **given)}
    else:
        expected, labels = {"scores": model.decision_function(X)}, model.predict(X)
        if hasattr(model, "predict_proba"):
            expected["probabilities"] = model.predict_proba(X)
        assert set(names) == {"label", *expected}
        assert found["label"].tolist() == labels.tolist()
        places = call(library, "m_predict", row, labels[0].size).astype(int)
        assert np.array_equal(places if labels.ndim > 1 else model.classes_[places[:, 0]], labels)
    for name, values in expected.items():
        in_c = call(library, f"m_{name.replace('value', 'predict')}", row, values[0].size)
        assert found[name].shape == values.shape
        for result in (found[name], in_c.reshape(values.shape)):
            np.testing.assert_allclose(result, values, rtol=1e-9, atol=1e-9)
    return library, session


@pytest.mark.parametrize(
    ("spec", "classes", "options"),
    [
        ("logistic", 2, {"priors": [0.9, 0.1]}),
        ("logistic", 4, {"costs": COSTS}),
        ("logistic", 4, {"multiclass": "one-vs-one", "priors": [0.1, 0.2, 0.3, 0.4]}),
        ("svm-gaussian", 4, {}),
        ("kernel-logistic", 4, {}),
        ("gaussian-mixture", 4, {"costs": COSTS, "class_weight": {"c1": 0}}),
        ("parzen", 2, {}),
    ],
)
def test_families_strategies_priors_and_costs(spec, classes, options, blobs, tmp_path):
    X, y = blobs(200, classes=classes)
    model = prspec.Classifier(spec, **options).fit(X[:120], np.array([f"c{c}" for c in y[:120]]))
    X[-5:] *= 100
    library, session = assert_exports_agree(model, X, tmp_path)
    X[0, 1] = np.nan
    assert call(library, "m_predict", X[:1], 1) == -1
    scores, label = session.run(["scores", "label"], {"X": X[:2]})
    assert np.isnan(scores[0]).all() and label.tolist() == ["", *model.predict(X[1:2])]


def drawn(spec, kind):
    """An estimator with random weights, which spares compiling the kernels that train."""
    model, saved = kind(spec), check_exports.model_of(spec)
    model.fitted_, model.n_features_in_ = saved.fitted, saved.fitted.n_features
    model.classes_, model.frame_columns_ = saved.classes, {}
    return model


def test_keslers_construction_on_polynomial_features(blobs, tmp_path):
    model = drawn({"extends": "polynomial"}, prspec.Classifier)
    model.fitted_.strategy = "kesler"
    assert_exports_agree(model, blobs(50)[0], tmp_path)


@pytest.mark.usefixtures("uncompiled")
def test_a_convolution_with_columns_statistics_and_names_that_c_reserves(tmp_path):
    spec = {
        "task": "regression",
        "description": "*/ not code /* ??/",
        "constants": {"side": 5, "η": 0.5, "double[f]": [1, -2]},
        "columns": {"out": "positive"},
        "discriminant": {
            "features": [1, "x[0]*x[1]"],
            "sizes": {
                "u": 2,
                "v": 2,
                "p": "side - 1",
                "q": "side - 1",
                "r": "(side - 1)/2",
                "s": "(side - 1)/2",
                "f": 2,
            },
            "weights": {"model[f,u,v]": "normal(0, 1)", "V[f,r,s]": "normal(0, 1)", "a[i]": 0.01},
            "NAN": "mean(x[3])",
            "net[f,p,q]": "sum(u, sum(v, model[f,u,v]*x[side*(p + u) + q + v]))",
            "int[f,r,s]": "max_over(u, max_over(v, net[f, 2*r + u, 2*s + v]))",
            "best": "sum(f, sum(r, sum(s, double[f]*V[f,r,s]*max(0, int[f,r,s])*(r + 1)/d)))",
            "g": "best + η*NAN*log(out) + sum(i, a[i]*y[i])",
        },
        "criterion": {"loss": "(t - g)^2"},
        "update": "auto",
        "predict": {"value": "softplus(g)"},
    }
    X = np.random.default_rng(0).normal(size=(20, 25))
    out = np.exp(X[:, 0])
    assert_exports_agree(drawn(spec, prspec.Regressor), X, tmp_path, out=out)


def test_the_penguins_table_goes_in_raw(reference_data, command):
    pandas = pytest.importorskip("pandas")
    path = reference_data / "tables" / "penguins.csv"
    command("train", "logistic", path, "--target", "species", "--standardize", "--out", "m.prspec")
    command("export", "m.prspec", "--out", "m.onnx")
    table, model = pandas.read_csv(path).drop(columns="species"), prspec.load_model("m.prspec")
    feeds = {
        name: cells.fillna("").to_numpy(object)
        if name in ("island", "sex")
        else cells.to_numpy(float)
        for name, cells in table.items()
    }
    scores, labels, _ = onnxruntime.InferenceSession("m.onnx").run(None, feeds)
    assert table.isna().any(axis=None) and labels.tolist() == model.predict(table).tolist()
    np.testing.assert_allclose(scores, model.decision_function(table), rtol=0, atol=1e-9)


def test_names_labels_and_categories_stay_text(command, tmp_path):
    texts = ['"); exit(1); /*', "back\\slash ??/ %s", "naïve */ 日本"]
    rng = np.random.default_rng(0)
    rows = [
        [
            rng.choice(texts),
            rng.choice(["007", "b"]),
            rng.choice([-999, *rng.random(5)]),
            texts[k % 3],
        ]
        for k in range(60)
    ]
    with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["*/ a \\", "scores", "size", "class"], *rows])
    command("train", "logistic", "t.csv", "--missing", "-999", "--out", "m.prspec")
    assert "Compiled it" in command("export", "m.prspec", "--out", "2 m.c").out
    assert "ONNX Runtime" in command("export", "m.prspec", "--out", "m.onnx").out
    model = prspec.load_model("m.prspec")
    expected, (first, second, size, _) = model.decision_function("t.csv"), zip(*rows, strict=True)

    feeds = {"*/ a \\": first, "scores_": second}
    feeds = {name: np.array([*map(str, cells)], object) for name, cells in feeds.items()}
    session = onnxruntime.InferenceSession("m.onnx")
    scores, labels, _ = session.run(None, feeds | {"size": np.array(size)})
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-9)
    assert labels.tolist() == model.predict("t.csv").tolist()

    library = runtimes.compiled((tmp_path / "2 m.c").read_text("utf-8"))
    library.v2_m_category.restype = ctypes.c_double
    X = [[*(library.v2_m_category(j, row[j].encode()) for j in (0, 1)), row[2]] for row in rows]
    np.testing.assert_allclose(call(library, "v2_m_scores", X, 3), expected, rtol=0, atol=1e-9)
    assert [*(ctypes.c_char_p * 3).in_dll(library, "v2_m_labels")] == [
        *map(str.encode, model.classes_)
    ]


def test_every_function_keeps_its_digits_in_both():
    mp = mpmath.MPContext()
    mp.dps = 60

    def softplus(u):
        return mp.log1p(mp.exp(u))

    def log_Phi(u):
        return mp.log(mp.ncdf(u)) if u < 0 else mp.log1p(-mp.ncdf(-u))

    exact = {name: getattr(mp, name) for name in functions.BY_NAME if hasattr(mp, name)} | {
        "abs": abs,
        "erfc": mp.erfc,
        "Phi": mp.ncdf,
        "log_Phi": log_Phi,
        "softplus": softplus,
        "lgamma": lambda u: mp.re(mp.loggamma(u)),
        "lgamma1p": lambda u: mp.re(mp.loggamma(1 + u)),
        "sech2": lambda u: mp.sech(u) ** 2,
        "log_cosh": lambda u: mp.log(mp.cosh(u)),
        "log_softplus": lambda u: mp.log(softplus(u)),
        "log1m_exp": lambda u: mp.log1p(-mp.exp(-u)),
        "log_gumbel": lambda u: (
            mp.log(-mp.expm1(-mp.exp(u))) if u < 0 else mp.log1p(-mp.exp(-mp.exp(u)))
        ),
        "sigmoid_log": lambda u: mp.sigmoid(mp.log(u)) if u > 0 else mp.nan,
        "log_rising": lambda u: mp.fsum(mp.log(mp.exp(u) + k) for k in range(3)),
    }
    assert functions.BY_NAME.keys() <= exact.keys()
    sizes = np.array([1e-12, 0.009, 0.011, 0.49, 0.71, 0.99, 1.3, 2.8, 7.7, 12.3, 24.4, 300.5])
    u, i = np.concatenate([sizes, -sizes]), Index("i", "d")
    statements = [
        Statement(
            f"#{k}",
            (i,),
            definitions._call(name, Read("x", i), *[sp.Integer(3)] * (name == "log_rising")),
        )
        if name != "sqrt"
        else Statement(f"#{k}", (i,), sp.sqrt(Read("x", i)))
        for k, name in enumerate(exact)
    ]
    k = Index("k", "count")
    cases = (Where(sp.Eq(k, place), Read(s.name, 0), 0) for place, s in enumerate(statements))
    statements.append(every := Statement("#scores", (k,), Read("one") * sp.Add(*cases)))
    parts = [Field("X", 1)], statements, {"one": np.ones(())}, {"d": 1, "count": len(exact)}
    predictor = Predictor("", "x", *parts, {"scores": every}, None, True)
    stem, text = stages.as_c(load_spec("logistic"), predictor, "m")
    in_onnx = runtimes.in_onnx_runtime(stages.as_onnx(predictor), predictor)
    for run in (runtimes.in_c(text, stem, predictor), in_onnx):
        for (name, function), found in zip(
            exact.items(), run([u[:, None]])["scores"].T, strict=True
        ):
            expected = [function(mp.mpf(value)) for value in u]
            expected = [float(mp.re(e)) if mp.im(e) == 0 else np.nan for e in expected]
            np.testing.assert_allclose(found, expected, rtol=2e-11, atol=1e-300, err_msg=name)


@pytest.mark.parametrize("seed", [4, 9])
def test_random_specs(seed, tmp_path):
    model = check_exports.model_of(spec_for(seed))
    for suffix in ("c", "onnx"):
        assert "agrees with prspec" in prspec.export(model, tmp_path / f"m.{suffix}")


def test_a_wrong_export_is_not_written_and_an_unchecked_one_says_so(blobs, tmp_path, monkeypatch):
    model = prspec.Classifier("logistic").fit(*blobs(50))
    as_c = stages.as_c

    def faulty(*arguments):
        stem, text = as_c(*arguments)
        return stem, text.replace("model.w[i] * x[i]", "model.w[i] * (float)x[i]")

    with monkeypatch.context() as patched, pytest.raises(prspec.ValidationError, match="scores"):
        patched.setattr(stages, "as_c", faulty)
        prspec.export(model, tmp_path / "m.c")
    assert not (tmp_path / "m.c").exists()
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    assert prspec.export(model, tmp_path / "m.c").startswith("Not checked")
    assert "/* g = " in (tmp_path / "m.c").read_text("utf-8")


def test_refusals(blobs, command):
    with pytest.raises(prspec.SpecError, match="search for neighbours"):
        prspec.export(prspec.Classifier("knn").fit(*blobs(20)), "m.c")
    with pytest.raises(prspec.DataError, match="not a fitted"):
        prspec.export(prspec.Classifier("logistic"), "m.c")
    assert "Train the spec first" in command("export", "logistic", "--out", "m.c", status=2).err
    assert ".onnx" in command("export", "logistic", "--out", "m.txt", status=2).err
