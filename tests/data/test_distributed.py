"""Dask's collections, on its threads and on a cluster of two processes on loopback."""

import os
import signal
from contextlib import closing

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client
from scipy import sparse

import prspec
from prspec import training
from prspec.api.cluster import local_cluster
from prspec.api.estimators.lazy import source_of
from prspec.data.batch import Batch
from prspec.data.distributed.sent import SentSpill
from prspec.data.streaming.spill import Spill
from prspec.language import load_spec
from prspec.training import Options

pytestmark = pytest.mark.filterwarnings("ignore::prspec.errors.TrainingWarning")
TIGHT = {"tol": 1e-13}


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def chunked(X, y, rows=150):
    return da.from_array(X, (rows, 3)), da.from_array(y, rows)


def test_arrays_with_weights_cut_differently(blobs):
    X, y = blobs(classes=3)
    labels, weight = np.array(["ash", "elm", "oak"])[y], np.arange(len(y)) % 3
    whole = prspec.Classifier(**TIGHT).fit(X, labels, weight)
    lazy = da.from_array(X, ((400, 0, 600), 3))
    model = prspec.Classifier(**TIGHT).fit(lazy, da.from_array(labels, 70), weight)
    assert model.criterion_ == pytest.approx(whole.criterion_, rel=1e-12)
    for method in ("predict", "predict_proba", "decision_function"):
        result, wanted = getattr(model, method)(lazy), getattr(model, method)(X)
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_array_equal(result.compute(), wanted)
    assert model.score(lazy, labels) == whole.score(X, labels)


def test_frames_of_unknown_lengths(blobs):
    X, y = blobs()
    table = pd.DataFrame(X, columns=list("abcd")).assign(t=X[:, 0] + y)
    frame = dd.from_pandas(table, npartitions=5)
    frame, table = frame[frame.b > -1], table[table.b > -1]
    model = prspec.Regressor().fit(frame[list("abcd")], frame.t)
    wanted = np.linalg.lstsq(table[list("abcd")].assign(one=1), table.t)[0]
    np.testing.assert_allclose([*model.coef_, model.intercept_], wanted, atol=1e-10)
    assert list(model.feature_names_in_) == list("abcd")
    predicted = model.predict(frame[list("abcd")]).compute()
    # BLAS rounds the last rows of a block in another order.
    np.testing.assert_allclose(predicted, model.predict(table[list("abcd")]), rtol=0, atol=1e-14)
    assert model.score(frame[list("abcd")], frame.t) == model.score(table[list("abcd")], table.t)
    with pytest.raises(prspec.DataError, match="feature names"):
        model.predict(frame[list("bacd")]).compute()


@pytest.fixture(scope="module")
def table(blobs):
    X, y = blobs(2000, 2)
    return pd.DataFrame(X, columns=["a", "b"]).assign(y=y, w=1 + y * (X[:, 0] > 0), k=range(2000))


def reordered(table, how):
    frame = dd.from_pandas(table, npartitions=6)
    if how == "merge":
        labels = dd.from_pandas(table[["k", "y", "w"]][::-1], 6, sort=False)
        return frame[["k", "a", "b"]].merge(labels, on="k").fillna(0).abs() * 1
    if how == "unseeded":
        return frame.map_partitions(lambda part: part.sample(frac=1))
    return frame.shuffle("k") if how == "shuffle" else frame.assign(r=frame.k % 70).set_index("r")


def assert_as_in_memory(table, X, y, weight=None):
    rows = table[["a", "b"]], table.y, None if weight is None else table.w
    whole = prspec.Classifier(**TIGHT).fit(*rows)
    model = prspec.Classifier(**TIGHT).fit(X, y, weight)
    np.testing.assert_allclose(model.coef_, whole.coef_, 1e-6)
    assert whole.score(X, y, weight) == pytest.approx(whole.score(*rows), abs=1e-12)


@pytest.mark.parametrize("how", ["merge", "shuffle", "sort", "unseeded"])
def test_rows_keep_their_labels_where_dask_reorders_them(table, how):
    frame = reordered(table, how)
    assert_as_in_memory(frame.compute(), frame[["a", "b"]], frame.y, frame.w)


def test_a_cluster_keeps_rows_with_their_labels(client, table):
    frame = reordered(table, "merge")
    assert_as_in_memory(frame.compute(), frame[["a", "b"]], frame.y.repartition(npartitions=2))
    assert_as_in_memory(frame.compute(), frame[["a", "b"]].persist(), frame.y.persist(), frame.w)


@pytest.mark.parametrize("how", ["merge", "shuffle", "sort"])
def test_separate_computations_of_a_shuffle_are_refused(table, how):
    frame = reordered(table, how)
    X, model = frame[["a", "b"]], prspec.Classifier().fit(table[["a", "b"]], table.y)
    for given in [
        (X, frame.y.compute()),
        (X, frame.y, frame.w.persist()),
        (X.to_dask_array(), frame.y.to_dask_array()),
        # A plain shuffle keeps the labels of its rows, which may show the same order twice.
        *([] if how == "shuffle" else [(X.persist(), frame.y.persist())]),
    ]:
        for method in (model.fit, model.score):
            with pytest.raises(prspec.DataError, match="may not be in the same order"):
                method(*given)
    frame = frame.persist()
    assert_as_in_memory(frame.compute(), frame[["a", "b"]], frame.y, frame.w.compute())


def test_frames_in_a_fixed_order_may_be_persisted_apart(table, tmp_path):
    indexed = dd.from_pandas(table, npartitions=3)
    indexed.to_csv(tmp_path / "*.csv", index=False)
    files = dd.read_csv(tmp_path / "*.csv")
    for frame in (indexed, indexed.repartition(npartitions=2), files, files.persist()):
        X, y = frame[["a", "b"]], frame.y
        assert_as_in_memory(table, X.persist(), y.persist())
        assert_as_in_memory(table, *dask.persist(X, y))


def test_sorted_partitions_do_not_mislead_the_pilot_runs(blobs):
    X, y = blobs(40_000)
    X, y = X[np.argsort(y)], np.sort(y)
    whole = prspec.Classifier(**TIGHT).fit(X, y)
    model = prspec.Classifier(**TIGHT).fit(*chunked(X, y, 10_000))
    assert model.criterion_ == pytest.approx(whole.criterion_, rel=1e-12)
    assert model.n_iter_ <= whole.n_iter_ + 2


def test_sparse_partitions(blobs):
    X, y = blobs()
    lazy = da.from_array(X * (X > 0), (300, -1)).map_blocks(sparse.csr_matrix)
    whole = prspec.Classifier(**TIGHT).fit(X * (X > 0), y)
    assert prspec.Classifier(**TIGHT).fit(lazy, y).criterion_ == pytest.approx(whole.criterion_)


def test_bad_input(blobs):
    X, y = blobs()
    lazy, model = chunked(X, y)[0], prspec.Classifier()
    for given, cause in [
        ((lazy, y[1:]), "1000 rows, but y has 999"),
        ((lazy, y * 0), "only one class"),
        ((lazy, y, -y), "cannot be negative"),
        ((lazy[:, 0], y), "a row for each sample"),
        ((da.where(lazy == X[640, 1], np.inf, lazy), y), "infinity in row 640, column 1"),
    ]:
        with pytest.raises(prspec.DataError, match=cause):
            model.fit(*given)
    assert not hasattr(model, "n_features_in_")
    with pytest.raises(prspec.DataError, match="row 640, column 1"):
        model.fit(X, y).score(given[0], y)
    with pytest.raises(prspec.DataError, match="neither streamed nor distributed"):
        prspec.Classifier("knn").fit(lazy, y)


@pytest.mark.parametrize("average", [False, True])
def test_partitions_sorted_by_class_are_dealt_anew(blobs, average):
    X, y = blobs(3000, classes=3)
    X, y = X[np.argsort(y)], np.sort(y)
    model = prspec.Classifier("mlp", {"hidden": 5, "eta": 0.05}, epochs=3)
    in_memory = model.fit(X, y).criterion_
    assert model.fit(*chunked(X, y, 700), average=average).criterion_ < 1.15 * in_memory


def test_averaging_is_the_mean_of_runs_on_each_partition(blobs):
    X, y = blobs()
    model = prspec.Classifier("perceptron", epochs=1)
    runs = [model.fit(X[rows], y[rows]).weights_["a"] for rows in (slice(600), slice(600, None))]
    averaged = model.fit(*chunked(X, y, 600), average=True).weights_["a"]
    np.testing.assert_allclose(averaged, 0.6 * runs[0] + 0.4 * runs[1])


@pytest.mark.parametrize(
    ("spec", "settings"),
    [("logistic", TIGHT), ("naive-gaussian", {}), ("perceptron", {"epochs": 2})],
)
def test_a_cluster_reaches_the_criterion_in_memory(client, blobs, spec, settings):
    X, y = blobs(5000)
    whole = prspec.Classifier(spec, **settings).fit(X, y)
    model = prspec.Classifier(spec, **settings).fit(*chunked(X, y, 260))
    assert model.criterion_ == pytest.approx(whole.criterion_, rel=1e-9, abs=0)
    np.testing.assert_array_equal(model.predict(chunked(X, y)[0]).compute(), whole.predict(X))


@pytest.mark.parametrize("source", ["collection", "file"])
def test_a_worker_is_killed_during_the_run(client, blobs, small_blocks, source):
    X, y = blobs(2000)
    whole, ticks, killed = prspec.Classifier(**TIGHT).fit(X, y), [], []

    def kill_one(share):
        ticks.append(share)
        if len(ticks) == 3:
            worker = max(held := client.has_what(), key=lambda name: len(held[name]))
            killed.append(client.run(os.getpid, workers=[worker])[worker])
            os.kill(killed[0], signal.SIGKILL)

    with closing(Spill(4, "01")) as spill:
        spill.append(Batch.of(X, target=y))
        if source == "file":
            parts = SentSpill(client, spill)
        else:
            parts = source_of(*chunked(X, y), None, classify=True)[0]
        fitted = training.fit(load_spec("logistic"), parts, Options(progress=kill_one, **TIGHT))
    assert len(ticks) > 4 and killed[0] not in client.run(os.getpid).values()
    assert fitted.report.converged
    assert fitted.report.criterion == pytest.approx(whole.criterion_, rel=1e-9, abs=0)


def test_rows_stay_where_they_are(client):
    def moved():
        totals = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(totals.values())

    X = da.random.default_rng(0).normal(size=(200_000, 10), chunks=(25_000, -1))
    parts = source_of(X, X[:, 0] + X[:, 1] ** 2 > 1, None, classify=True)[0]
    # Dask takes work away from a worker that is still loading the kernels.
    training.fit(load_spec("logistic"), parts, Options())
    before = moved()
    training.fit(load_spec("logistic"), parts, Options())
    assert moved() - before < 25_000 * 10 * 8 / 4


def test_the_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert len(sockets) >= 3
    assert {c.laddr.ip for c in sockets} == {"127.0.0.1"}
    assert not client.cluster.scheduler.http_application.applications


def test_the_command_line_on_a_cluster(cluster, command, as_csv, blobs, small_blocks):
    train = "train", "logistic", as_csv(*blobs()), "--tol", "1e-13", "--json"
    whole = command(*train).result
    for address in (cluster.scheduler_address, "local"):
        result = command(*train, "--scheduler", address).result
        assert result["criterion"] == pytest.approx(whole["criterion"], rel=1e-9, abs=0)
        assert result["train_accuracy"] == whole["train_accuracy"]
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        assert "no Dask scheduler" in command(*train, "--scheduler", "nonsense://", status=2).err
        assert not dask.config.get("scheduler", None)
