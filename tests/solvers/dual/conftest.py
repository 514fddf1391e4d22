import numpy as np
import pytest

DUAL = "sum(p, alpha[p]) - 1/2*sum(p, sum(q, alpha[p]*alpha[q]*z[p]*z[q]*K[p,q]))"
BOX, BALANCE = "0 <= alpha[p] <= C", "sum(p, z[p]*alpha[p]) == 0"


@pytest.fixture(scope="session")
def machine():
    """A shipped spec with another kernel, more terms in its dual, or other constraints."""

    def make(base="svm-gaussian", *, kernel=None, dual=DUAL, plus="", bounds=BOX, equality=BALANCE):
        criterion = {"maximize": dual + plus, "subject_to": [*filter(None, (bounds, equality))]}
        spec = {"extends": base, "criterion": criterion}
        if kernel:
            spec["discriminant"] = {"kernel": kernel} if isinstance(kernel, str) else kernel
        return spec

    return make


@pytest.fixture(scope="session")
def overlapping():
    """Two classes that no smooth boundary separates, labelled −1 and +1."""

    def make(rows=200, columns=4, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((rows, columns))
        return X, np.sign(X[:, 0] + X[:, 1] ** 2 - 1 + 0.4 * rng.standard_normal(rows))

    return make


@pytest.fixture(scope="session")
def libsvm():
    """LIBSVM's solution for a Gram matrix: the dual's value, and the training scores."""

    def solve(gram, y, C=1.0, **fitting):
        from sklearn.svm import SVC

        model = SVC(kernel="precomputed", C=C, tol=1e-8).fit(gram, y, **fitting)
        beta, own = model.dual_coef_[0], gram[np.ix_(model.support_, model.support_)]
        return np.abs(beta).sum() - beta @ own @ beta / 2, model.decision_function(gram)

    return solve
