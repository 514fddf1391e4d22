import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

from prspec import Classifier
from prspec.compiler.derive.neighbours import ranks_as_euclidean
from prspec.errors import DataError
from prspec.language import load_spec

SQUARED = "sum(i, (x[i] - u[i])^2)"


def neighbours(distance, vote="1", count="k"):
    block = {"distance": distance, "neighbours": count, "vote": vote}
    return {"task": "multiclass", "constants": {"k": 5}, "discriminant": block}


CITY_BLOCK = neighbours("sum(i, abs(x[i] - u[i]))", "1/distance")
COSINE = neighbours(
    "1 - sum(i, x[i]*u[i])/sqrt(sum(i, x[i]^2)*sum(i, u[i]^2))", "exp(-9000*distance)", "sqrt(n)"
)


def brute_force(X, y, queries, k):
    squares = ((queries[:, None] - X.astype(float)) ** 2).cumsum(axis=2)[..., -1]
    return np.eye(y.max() + 1)[y[squares.argsort(axis=1, kind="stable")[:, :k]]].mean(axis=1)


def test_sonar_leaving_one_out(labelled_table):
    X, y = labelled_table("sonar.csv")
    model, left_out = Classifier("knn", {"k": 1}), 1 - np.eye(len(y))
    assert sum(model.fit(X, y, left_out[r]).predict(X[[r]])[0] == y[r] for r in range(208)) == 172


def test_ionosphere(labelled_table):
    X, y = labelled_table("ionosphere.csv")
    model = Classifier("knn", {"k": 1}).fit(X[:200], y[:200])
    assert (model.predict(X[200:]) == y[200:]).sum() == 139


#: Each defeats ‖x‖² + ‖u‖² − 2x·u in float32, and most of them in float64.
HARD = {
    "plain": lambda M, rng: M,
    "far from the origin": lambda M, rng: M + 1e9,
    "tight clusters far apart": lambda M, rng: M * 1e-6 + 1e3 * rng.integers(3, size=(len(M), 1)),
    "mixed units": lambda M, rng: M * [1e-30, 1, 1, 1e3, 1, 1] * 1e-3,
    "tiny": lambda M, rng: M * 1e-120,
    "outliers beyond float32": lambda M, rng: M * np.where(rng.random((len(M), 1)) < 0.1, 1e60, 1),
    "a few tiny rows": lambda M, rng: M * np.where(rng.random((len(M), 1)) < 0.1, 1e-25, 1),
    "ties": lambda M, rng: np.round(M / 2) / 10,
    "counts": lambda M, rng: np.round(M),
    "nearly on a sphere": lambda M, rng: np.sign(M) + 1e-13 * M,
}


#: Columns of zeros leave the search to a tree, the screen, blocks of pairs, or lists by feature.
WAYS = [(np.asarray, 0), (np.asarray, 100), (sparse.csr_array, 0), (sparse.csr_array, 100)]


@pytest.mark.parametrize(("layout", "zeros"), WAYS)
@pytest.mark.parametrize("case", HARD)
def test_the_search_is_exact(rng, case, layout, zeros):
    M, y = HARD[case](rng.normal(size=(1450, 6)), rng), rng.integers(7, size=1300)
    X, queries = M[:1300], M[1300:]
    for k in (1, 6):
        wide = layout(np.pad(M, [(0, 0), (0, zeros)]))
        found = Classifier("knn", {"k": k}).fit(wide[:1300], y).predict_proba(wide[1300:])
        np.testing.assert_allclose(found, brute_force(X, y, queries, k), atol=1e-9)


@pytest.mark.parametrize("kind", ["a grid", "too many features for a tree", "long and sparse"])
def test_many_samples(rng, kind):
    M, y = rng.normal(size=(40_030, 2 if kind == "a grid" else 14)), rng.integers(9, size=40_000)
    M = {"a grid": np.round(M), "long and sparse": M * (M > 1.9)}.get(kind, M)
    X = sparse.csr_array(M) if kind == "long and sparse" else M
    model = Classifier("knn").fit(X[:40_000], y)
    expected = brute_force(M[:40_000], y, M[40_000:], 5)
    np.testing.assert_allclose(model.predict_proba(M[40_000:]), expected, atol=1e-9)


def test_wide_sparse_rows(rng):
    M = sparse.random_array((500, 900), density=0.01, format="csr", random_state=rng).ceil() / 10
    X, y, queries = M[:480], rng.integers(4, size=480), M[480:]
    expected = brute_force(X.toarray(), y, queries.toarray(), 5)
    np.testing.assert_allclose(Classifier("knn").fit(X, y).predict_proba(queries), expected)


def test_another_distance_and_vote(rng):
    X, y, queries = rng.normal(size=(700, 5)), rng.integers(3, size=700), rng.normal(size=(300, 5))
    queries[:9] = X[:9]  # at distance 0, the vote is infinite
    peer = KNeighborsClassifier(5, weights="distance", p=1).fit(X, y)
    found = Classifier(CITY_BLOCK).fit(X, y).predict_proba(queries)
    np.testing.assert_allclose(found, peer.predict_proba(queries), atol=1e-12)


def test_votes_that_underflow_and_a_count_that_grows(rng):
    X, y, queries = rng.normal(size=(300, 30)), rng.integers(3, size=300), rng.normal(size=(40, 30))
    distances = cdist(queries, X, "cosine")
    assert np.exp(-9000 * distances).max() == 0
    votes = np.exp(-9000 * (distances - distances.min(axis=1, keepdims=True)))
    votes[distances > np.sort(distances)[:, [17]]] = 0  # √300 rounds up to 18
    model = Classifier(COSINE).fit(X, y)
    expected = votes @ np.eye(3)[y] / votes.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(queries), expected, rtol=1e-8, atol=1e-290)
    with pytest.raises(DataError, match="no distance between row 1"):
        model.predict([X[0], 0 * X[0]])


@pytest.mark.parametrize(
    ("distance", "proved"),
    [
        (f"log(1 + {SQUARED}/k^2)", True),
        (f"1 - exp(-{SQUARED})", True),
        (f"k*{SQUARED}", False),
        (f"-{SQUARED}", False),
        (f"sin({SQUARED})", False),
        (f"min(1, {SQUARED})", False),
        (f"{SQUARED}/sum(i, u[i]^2)", False),
    ],
)
def test_only_a_rising_function_takes_the_euclidean_path(distance, proved):
    assert ranks_as_euclidean(load_spec(neighbours(distance))) == proved


@pytest.mark.parametrize("options", [{}, {"priors": [0.25] * 4}, {"costs": 1 - np.eye(4)}])
def test_tied_votes_go_to_the_nearer_neighbour_whatever_the_names(rng, options):
    X, y, queries = rng.normal(size=(200, 3)), np.arange(200) % 4, rng.normal(size=(300, 3))
    two = Classifier("knn", {"k": 2}, **options).fit(X, y)
    assert (two.predict(queries) == y[cdist(queries, X).argmin(axis=1)]).all()
    names = np.array(["d", "a", "c", "b"])
    plain, renamed = (Classifier("knn", {"k": 6}, **options).fit(X, t) for t in (y, names[y]))
    assert (names[plain.predict(queries)] == renamed.predict(queries)).all()


def test_light_samples_make_room_for_more_neighbours():
    X, y = np.arange(6.0)[:, None], [0, 1, 1, 0, 1, 1]
    model = Classifier("knn", {"k": 2}).fit(X, y, [0.5, 0.25, 0.25, 3, 1, 1])
    np.testing.assert_allclose(model.predict_proba([[-1]]), [[0.75, 0.25]])


@pytest.mark.parametrize(
    ("k", "weight", "complaint"),
    [(0, None, "at least 1"), (2.5, None, "whole"), (151, None, "only 150"), (5, 0.01, "only 1.5")],
)
def test_an_impossible_count_is_refused(iris, k, weight, complaint):
    with pytest.raises(DataError, match=complaint):
        Classifier("knn", {"k": k}).fit(*iris, weight)


@pytest.mark.parametrize("spec", ["knn", "parzen"])
def test_memory_is_bounded(rng, spec):
    X, y = rng.normal(size=(40_000, 100)), rng.integers(2, size=40_000)
    Classifier(spec).fit(X[:9], y[:9]).predict(X[:9])
    tracemalloc.start()
    Classifier(spec, n_jobs=2).fit(X, y).predict(X[:600])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - X.nbytes < X.nbytes / 4  # beyond the model's copy of X
