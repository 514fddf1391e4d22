"""What the language lacks is refused with the nearest thing, and an author's names are theirs."""

from functools import cache

import numpy as np
import pytest
from fuzzing import interpreted

import prspec
from prspec.language import load_spec

BASE = "task: regression\ndiscriminant: linear\nupdate: auto\ncriterion:\n  loss: {}\n"


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("var(g)", "mean((u - mean(u))^2)"),
        ("median(abs(t - g))", "quantile"),
        ("prod(i, w[i])", "exp(sum(i, log("),
        ("-log(softmax(g)[label])", "read `p[label]`"),
        ("argmax(c, g)", "max_over"),
        ("w'*x", "sum(i, w[i]*x[i])"),
        ("w @ x", "sum(i, w[i]*x[i])"),
        ("w^T*x", "sum(i, w[i]*x[i])"),
        ("||w||^2", "sqrt(sum(i, w[i]^2))"),
        ("sum(w^2)", "sum(i, body)"),
        ("sum(i=1, 5, w[i])", "sum(i if i >= 1"),
        ("sum(w[1:]^2)", "sum(i if i >= 1"),
        ("w[-1]", "x[d - 1]"),
        ("sum(i, w[group[i]])", "use a condition"),
        ("w[t]", "use a condition"),
        ("size(w)*g", "size(i)"),
        ("g*[1, 2]", "under `constants`"),
        ("[t > 0]*g", "(t > 0)*g"),
        ("[g, t]", "Add terms with `+`"),
        ("g^2\n  cost[c]: [1, 5]", "under `constants`"),
        ("g^2\n  regularization: sum(i, w[i]^2)", "`penalty`"),
        ("g^2\n  constraints:\n  - w[i] >= 0", "`subject_to`"),
        ("g^2\nconstraints:\n- w[i] >= 0", "`subject_to`"),
        ("g^2\noffset: log(exposure)", "under `columns`"),
        ("g^2\ncolumns: [a, b]", "`key: value`"),
        ("g^2\ncolumns: {site: categorical}", "`real`"),
    ],
)
def test_a_refusal_names_the_nearest_thing(tmp_path, text, nearest):
    (tmp_path / "mine.yaml").write_text(BASE.format(text))
    with pytest.raises(prspec.SpecError, match="not supported") as error:
        load_spec(tmp_path / "mine.yaml")
    assert nearest in str(error.value)
    assert "quotes" not in str(error.value)


@cache
def _trained(constant, helper, array, weight, letter, rate, last):
    spec = {
        "task": "regression",
        "constants": {constant: 0.5, rate: 0.1},
        "discriminant": {
            "weights": {f"{weight}[{letter}]": 0.2},
            f"{array}[{letter}]": f"{constant}*x[{letter}]",
            "g": f"sum({letter}, {weight}[{letter}]*{array}[{letter}])",
        },
        "criterion": {helper: "t - g", last: "1 + g^2", "loss": f"{helper}^2 + {constant}*g"},
        "update": {"protocol": "single-sample", "rule": {"a": f"a - {rate}*grad/{last}"}},
    }
    rng = np.random.default_rng(0)
    with interpreted.everywhere():
        model = prspec.Regressor(spec, epochs=2, random_state=0)
        return model.fit(rng.normal(size=(8, 3)), rng.normal(size=8)).weights_[weight]


@pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
@pytest.mark.parametrize("turn", range(10))
def test_an_authors_own_name_wins(turn):
    """Each name takes each part in turn."""
    names = ["mean", "total", "size", "tan", "epoch", "minimize", "if"]
    names = names if turn < 7 else ["row", "group", "in", "epochs", "digamma", "maximize", "offset"]
    found = _trained(*names[turn % 7 :], *names[: turn % 7])
    np.testing.assert_allclose(found, _trained("b", "r", "h", "w", "i", "eta", "s"), rtol=1e-12)
