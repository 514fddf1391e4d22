"""The plots of coefficients and of scores hold the numbers that they claim."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_classification

import prspec
from prspec import plot

X, y = make_classification(500, 3, n_redundant=0, flip_y=0.2, random_state=0)


def test_curves_agree_with_scikit_learn():
    model = prspec.Classifier().fit(X, y)
    p, (roc, steps, bins) = model.predict_proba(X)[:, 1], Figure().subplots(1, 3)
    found = plot.roc(model, X, y, ax=roc).lines[-1].get_data()
    np.testing.assert_allclose(found, metrics.roc_curve(y, p, drop_intermediate=False)[:2])
    assert f"{metrics.roc_auc_score(y, p):.3f}" in roc.get_legend().texts[0].get_text()
    recall, precision = plot.precision_recall(model, X, y, ax=steps).lines[0].get_data()
    assert np.diff(recall) @ precision[1:] == pytest.approx(metrics.average_precision_score(y, p))
    found = plot.calibration(model, X, y, ax=bins).lines[-1].get_data()
    np.testing.assert_allclose(found[::-1], calibration_curve(y, p, n_bins=10, strategy="quantile"))


def test_coefficients_are_drawn_with_their_intervals(tmp_path):
    wide = np.c_[X, np.zeros(500)]
    table = prspec.summary(model := prspec.Classifier().fit(wide, y), wide, y)
    ax = plot.coefficients(table, ax=Figure().subplots())
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table.intervals()[:3])
    assert [label.get_text() for label in ax.get_yticklabels()] == table.names[:4]
    prspec.save_report(model, wide, y, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    for words in (
        "95% intervals",
        "undetermined",
        "ROC curve",
        "Precision and recall",
        "Calibration",
    ):
        assert words in page
