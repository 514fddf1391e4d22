import numpy as np
import pytest
from sklearn import datasets
from sklearn.preprocessing import scale

import prspec


@pytest.fixture(scope="session")
def cancer():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return scale(X), y


@pytest.fixture(scope="session")
def diabetes():
    X, t = datasets.load_diabetes(return_X_y=True)
    return scale(X), t


@pytest.fixture(scope="session")
def wine():
    X, y = datasets.load_wine(return_X_y=True)
    return scale(X), y


@pytest.fixture(params=[0, 4], ids=["standardised", "1e-4 to 1e4"])
def in_units(request):
    return lambda X: X * np.logspace(-request.param, request.param, X.shape[1])


@pytest.fixture(scope="session")
def solved():
    """Fit, and insist that the run converged."""

    def fit(spec, X, y, constants=None, *, regress=False, sample_weight=None, **options):
        kind = prspec.Regressor if regress else prspec.Classifier
        model = kind(spec, constants=constants, **options).fit(X, y, sample_weight=sample_weight)
        assert model.converged_, model.stop_reason_
        return model

    return fit
