import numpy as np
import pytest
from sklearn import datasets
from sklearn.preprocessing import PolynomialFeatures


def test_thousands_of_nearly_dependent_columns_reach_the_minimum(solved):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    Y = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    # A rotation changes no value of J, and leaves few enough columns for a Hessian.
    U, sizes, _ = np.linalg.svd(Y, full_matrices=False)
    narrow, wide = (solved("logistic", Z, y, epochs=150) for Z in (U * sizes, Y))
    assert wide.criterion_ == pytest.approx(narrow.criterion_, rel=2e-6, abs=0)
