import numpy as np
import pytest
from sklearn import datasets


@pytest.fixture(scope="session")
def iris():
    return datasets.load_iris(return_X_y=True)


@pytest.fixture(scope="session")
def wine():
    return datasets.load_wine(return_X_y=True)


@pytest.fixture(scope="session")
def digits():
    return datasets.load_digits(return_X_y=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def labelled_table(reference_data):
    """A published table without a header, whose last column is the label."""

    def read(name):
        cells = np.loadtxt(reference_data / "tables" / name, str, delimiter=",")
        return cells[:, :-1].astype(float), cells[:, -1]

    return read


@pytest.fixture(scope="session")
def density():
    """A maximum-likelihood spec from its parameters and formulas."""

    def spec(parameters, constants=None, **formulas):
        return {
            "task": "multiclass",
            "constants": constants or {},
            "discriminant": {"parameters": parameters, **formulas},
            "criterion": "likelihood",
            "update": "auto",
        }

    return spec
