"""Kernels that a user writes, and the blocks of values under them."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel

import prspec
from prspec.errors import DataError, SpecError, TrainingWarning
from prspec.kernels.pairwise import Pairwise
from prspec.language import load_spec
from prspec.training.build import kernels_of

LAPLACIAN = "exp(-sum(i, abs(x[i] - u[i]))/sigma)"
CHI_SQUARED = {
    "both[i]": "x[i] + u[i]",
    "kernel": "exp(-sum(i, where(both[i] > 0, (x[i] - u[i])^2/both[i], 0)))",
}
#: Written with the square multiplied out, which would cancel if it were computed so.
EXPONENTIAL = "exp(-sqrt(sum(i, x[i]^2) - 2*sum(i, x[i]*u[i]) + sum(i, u[i]^2))/sigma)"
MIXED = "sum(i, x[i]*u[i])/sqrt(sum(i, x[i]^2)*sum(i, u[i]^2)) + 1/(1 + sum(i, (x[i] - u[i])^2))"


def values(spec, X, U, **constants):
    spec = load_spec(spec)
    pairs = Pairwise(kernels_of(spec), "kernel_block", spec.constants_with(constants), 1, U)
    return pairs.matrix(X, np.arange(X.shape[0]), pairs.rows)


def intersection(X):
    return np.minimum(X[:, None], X).sum(axis=2)


@pytest.mark.parametrize(
    ("kernel", "gram"),
    [
        (LAPLACIAN, lambda X: laplacian_kernel(X, gamma=1)),
        (CHI_SQUARED, chi2_kernel),
        ("sum(i, min(x[i], u[i]))", intersection),
    ],
)
def test_own_kernel_reaches_libsvm(kernel, gram, machine, overlapping, libsvm):
    X, y = overlapping(400)
    X = np.maximum(X + 1, 0)
    value, scores = libsvm(gram(X), y)
    model = prspec.Classifier(machine(kernel=kernel)).fit(X, y)
    assert model.criterion_ == pytest.approx(value, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-4)


def test_only_products_go_through_gemm(machine):
    def products(kernel):
        table = kernels_of(load_spec(machine(kernel=kernel))).table("PAIRWISE")
        return table["kernel_block"]["products"]

    assert products(EXPONENTIAL) == ["squared_distance"]
    assert products(MIXED) == ["squared_distance", "dot", "x_square", "u_square"]
    assert products(LAPLACIAN) == []


def test_distances_keep_their_digits(machine):
    rng = np.random.default_rng(0)
    U = rng.standard_normal((300, 7)) + 1e8 * rng.choice([-1, 1], (300, 1))
    X = np.vstack([U[:5], U[5:10] + 1e-6, U[10:280] + rng.standard_normal((270, 7))])
    found = values(machine(kernel=EXPONENTIAL), X, U)
    np.testing.assert_allclose(found, np.exp(-cdist(X, U)), rtol=1e-11)
    assert (found[range(5), range(5)] == 1).all()


def test_moving_the_data_far_away_changes_nothing(overlapping):
    X, y = overlapping()
    X = np.round(X * 64) / 64
    for spec in ("svm-gaussian", "svm-linear"):
        near, far = (prspec.Classifier(spec).fit(X + shift, y) for shift in (0, 1e9))
        assert far.criterion_ == pytest.approx(near.criterion_, rel=1e-12)
        np.testing.assert_array_equal(far.predict(X + 1e9), near.predict(X))


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (LAPLACIAN, lambda X, U: np.exp(-cdist(X, U, "cityblock"))),
        (MIXED, lambda X, U: 1 - cdist(X, U, "cosine") + 1 / (1 + cdist(X, U, "sqeuclidean"))),
    ],
)
def test_sparse_rows_give_the_dense_values(kernel, expected, machine):
    rng = np.random.default_rng(0)
    columns = np.array([rng.permutation(12)[:3] * 70 for _ in range(300)], np.int32)  # unsorted
    offsets = 3 * np.arange(301, dtype=np.int32)
    U = sparse.csr_array((rng.random(900) + 0.1, columns.ravel(), offsets), shape=(300, 900))
    X, spec = U[:40], machine(kernel=kernel)
    wanted = expected(X.toarray(), U.toarray())
    for left, right in ((X, U), (X.toarray(), U), (X, U.toarray())):
        np.testing.assert_allclose(values(spec, left, right), wanted, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("degree", [0, 1, 3, 15, 17, 2.5, -2])
def test_any_degree(degree):
    X = np.random.default_rng(0).uniform(-1, 1, (20, 6))
    with np.errstate(invalid="ignore"):
        wanted = (X @ X.T + 1) ** float(degree)
    np.testing.assert_allclose(values("svm-polynomial", X, X, degree=degree), wanted, rtol=1e-11)


def test_a_kernel_without_a_value_names_the_rows(overlapping):
    with pytest.raises(DataError, match=r"no finite value for rows \d+ and \d+"):
        prspec.Classifier("svm-polynomial", {"degree": 2.5}).fit(*overlapping())


def test_an_asymmetric_kernel_is_refused(machine):
    with pytest.raises(SpecError, match="must be symmetric"):
        prspec.load(machine(kernel="sum(i, x[i]*u[i]^2)"))


def test_an_indefinite_kernel_is_reported_and_training_ends(machine, overlapping):
    spec = machine(kernel="tanh(sum(i, x[i]*u[i]) - 1)")
    assert "negative eigenvalue -" in prspec.load(spec).verdicts[0].note
    assert "holds" in prspec.load("svm-gaussian").verdicts[0].note
    with pytest.warns(TrainingWarning, match="indefinite on these data"):
        model = prspec.Classifier(spec).fit(*overlapping(1500))
    assert model.kkt_residual_ < 1e-3
