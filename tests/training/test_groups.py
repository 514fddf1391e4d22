"""Losses that read other rows, against explicit pairs in JAX and against published fits."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import prspec
from prspec import training
from prspec.errors import DataError, SpecError
from prspec.language import load_spec

pytestmark = pytest.mark.filterwarnings("ignore::prspec.errors.TrainingWarning")
BRESLOW = {
    "extends": "cox",
    "criterion": {"r": "exp(g)", "loss": "-event*(g - log(sum(q in group if t[q] >= t, r[q])))"},
}
#: Every kind of link, on a network.
MIXED = {
    "task": "regression",
    "columns": {"start": "real"},
    "discriminant": {
        "sizes": {"j": 2},
        "weights": {"w[j,i]": "normal(0, 1)", "v[j]": "normal(0, 1)"},
        "g": "sum(j, v[j]*tanh(sum(i, w[j,i]*x[i])))",
    },
    "criterion": {
        "gain": "2^t",
        "centred": "g - sum(q in group, g[q])/sum(q in group, 1)",
        "pairs": "sum(q in group if t[q] < t, (gain - gain[q])*softplus(centred[q] - centred))",
        "entered": "sum(q in group if start[q] < t and t[q] > 0, g[q]^2)",
        "hardest": "max_over(q in group, g[q]) + min_over(q in group, (g[q] - g - t)^2)",
        "loss": "sqrt(1 + pairs) + entered*g + hardest + logsumexp(q in group, g*g[q])",
    },
    "update": "auto",
}


def fit(spec, X, y, labels=(), weight=None, columns=None, groups=None, **options):
    source = training.in_memory(X, y, labels, weight, columns, groups)
    return training.fit(load_spec(spec), source, training.Options(**options))


def survival(rows=300, width=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    time = np.ceil(10 * rng.exponential(np.exp(-X[:, 0] + X[:, 1] / 2)))
    return X, time, {"event": rng.random(rows) < 0.7}


@pytest.mark.usefixtures("uncompiled")
def test_every_kind_of_link_matches_explicit_pairs():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    jnp, rng = jax.numpy, np.random.default_rng(0)
    X, t, start = rng.normal(size=(40, 3)), rng.integers(4, size=40) * 1.0, rng.normal(size=40)
    groups, weight = rng.choice(["b", "a", "c"], 40), rng.uniform(0.5, 2, 40)
    same = groups[:, None] == groups
    W = same * weight

    def J(a):
        g = jnp.tanh(X @ a[:6].reshape(2, 3).T) @ a[6:]
        c, own = g - W @ g / W.sum(1), g[:, None]
        gains = (t < t[:, None]) * (2 ** t[:, None] - 2**t)
        pairs = (W * gains * jax.nn.softplus(c - c[:, None])).sum(1)
        entered = (W * (start < t[:, None]) * (t > 0)) @ g**2
        top = jnp.where(same, g, -jnp.inf).max(1)
        least = jnp.where(same, (g - own - t[:, None]) ** 2, jnp.inf).min(1)
        loss = jnp.sqrt(1 + pairs) + entered * g + top + least
        return (loss + jnp.log((W * jnp.exp(own * g)).sum(1))) @ weight / weight.sum()

    a, v = rng.normal(size=(2, 8))
    given = {"sample_weight": weight, "columns": {"start": start}, "groups": groups}
    criterion = prspec.load(MIXED).criterion(X, t, **given)
    value, (gradient, product) = jax.jit(lambda a: (J(a), jax.jvp(jax.grad(J), (a,), (v,))))(a)
    assert criterion.value(a) == pytest.approx(float(value), rel=1e-12)
    np.testing.assert_allclose(criterion.gradient(a), gradient, rtol=1e-9)
    np.testing.assert_allclose(criterion.hessian_times(a, v), product, rtol=1e-9)


def test_the_rossi_fits(reference_data):
    table = pd.read_csv(reference_data / "models/rossi.csv")
    X, given = table.iloc[:, 2:].to_numpy(float), {"columns": {"event": table.arrest}}
    efron, breslow = fit("cox", X, table.week, **given), fit(BRESLOW, X, table.week, **given)
    published = [-0.3794222, -0.0574377, 0.3138998, -0.1497957, -0.4337039, -0.0848711, 0.0914971]
    np.testing.assert_allclose(efron.weights["w"], published, atol=2e-7)
    assert -432 * efron.report.criterion == pytest.approx(-658.7477, abs=1e-4)
    assert -432 * breslow.report.criterion == pytest.approx(-659.1206, abs=1e-4)
    assert efron.report.converged and breslow.report.converged


def test_the_travel_modes_and_a_column_that_no_choice_depends_on(reference_data):
    table = pd.read_csv(reference_data / "models/TravelMode.csv").sample(frac=1, random_state=0)
    air, train, bus = (table["mode"] == mode for mode in ("air", "train", "bus"))
    X = np.column_stack(
        [table.gcost, table.wait, air, table.income * air, train, bus, table.income]
    )
    chosen = (table.choice == "yes").to_numpy(int)
    fitted = fit("conditional-logit", X, chosen, "ny", groups=table.individual.astype(str))
    published = [-0.0155015, -0.0961246, 5.2074329, 0.0132870, 3.8690357, 3.1631903, 0]
    np.testing.assert_allclose(fitted.weights["w"], published, rtol=5e-6, atol=1e-7)
    assert -840 * fitted.report.criterion == pytest.approx(-199.1284, abs=1e-4)
    assert fitted.report.converged


def test_scores_that_are_only_compared_are_scored_by_their_loss():
    X, time, columns = survival()
    given = {"columns": columns, "groups": np.arange(300) % 2}
    model = prspec.Regressor("cox").fit(X, time, **given)
    assert model.score(X, time, **given) == pytest.approx(-model.criterion_, rel=1e-12)


def test_a_weight_is_a_repeated_row_unless_the_loss_reads_positions():
    X, time, columns = survival()
    counts = np.arange(300) % 3
    weighted = fit(BRESLOW, X, time, weight=counts, columns=columns)
    X2, time2, event = (np.repeat(a, counts, axis=0) for a in (X, time, columns["event"]))
    repeated = fit(BRESLOW, scipy.sparse.csr_array(X2), time2, columns={"event": event})
    np.testing.assert_allclose(weighted.weights["w"], repeated.weights["w"], rtol=1e-6)
    with pytest.raises(DataError, match="reads `row`"):
        fit("cox", X, time, weight=counts, columns=columns)


@pytest.mark.parametrize("spec", ["cox", BRESLOW])
def test_scans_hold_at_extreme_scores(spec):
    X, time = np.array([[1.0], [-1.0], [0.0]]), [1, 2, 3]
    criterion = prspec.load(spec).criterion(X, time, columns={"event": [1, 1, 1]})
    value, gradient = criterion.value_and_gradient([1e4])
    assert (value, *gradient) == pytest.approx((1e4 / 3, 1 / 3))


def test_dummies_and_timestamps_give_the_shortest_weights():
    X, time, columns = survival(rows=20_000, width=2)
    level = np.arange(len(X)) % 3
    plain = fit("cox", np.column_stack([X, np.eye(3)[level, 1:]]), time, columns=columns)
    far = np.column_stack([X + np.array([1.7e9, 0]), np.eye(3)[level]])
    awkward = fit("cox", far, time, columns=columns)
    w, expected = awkward.weights["w"], plain.weights["w"]
    np.testing.assert_allclose([*w[:2], *(w[3:] - w[2])], expected, atol=2e-4)
    assert awkward.report.converged and abs(w[2:].sum()) < 1e-9


def test_an_l1_penalty_meets_its_optimality_conditions():
    X, time, columns = survival(width=30)
    penalised = {
        **BRESLOW,
        "criterion": BRESLOW["criterion"] | {"penalty": "0.05*sum(i, abs(w[i]))"},
    }
    w = fit(penalised, X, time, columns=columns).weights["w"]
    slopes = prspec.load(BRESLOW).criterion(X, time, columns=columns).gradient(w)
    assert 2 <= np.count_nonzero(w) < 20 and np.abs(slopes).max() < 0.05 + 1e-7
    np.testing.assert_allclose(slopes[w != 0], -0.05 * np.sign(w[w != 0]), atol=1e-7)


def test_mini_batches_keep_groups_whole_and_reach_the_minimum():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(600, 3)), rng.permutation(600) // 4
    utility = pd.Series(X @ [1, -1, 0] + rng.gumbel(size=600))
    chosen = (utility == utility.groupby(groups).transform("max")).to_numpy(int)
    best, steps = fit("conditional-logit", X, chosen, "ny", groups=groups), []

    def observe(place, problem, start, monitor):
        monitor.step_done = lambda rows, weights: steps.append(rows) is None

    rule = {"extends": "conditional-logit", "constants": {"eta": 0.02}, "update": "adam"}
    found = fit(rule, X, chosen, "ny", groups=groups, batch_size=50, epochs=40, observer=observe)
    assert all(set(np.bincount(groups[rows])) <= {0, 4} for rows in steps) and len(steps) == 480
    assert found.report.criterion == pytest.approx(best.report.criterion, rel=2e-3)


def test_pairs_need_no_square_array_and_too_many_are_refused(blobs):
    X, y = blobs(rows=100_000)
    fit("auc", X[:100], y[:100], "ny")
    tracemalloc.start()
    fitted = fit("auc", X[:6000], y[:6000], "ny")
    assert tracemalloc.get_traced_memory()[1] < 10e6 and fitted.report.converged
    tracemalloc.stop()
    pairs = int(y.sum()) * int((1 - y).sum())
    with pytest.raises(DataError, match=f"{pairs:,} pairs.*mini-batches"):
        fit("auc", X, y, "ny")
    rule = {"extends": "auc", "constants": {"eta": 0.03}, "update": "adam"}
    found = fit(rule, X, y, "ny", epochs=1, batch_size=200)
    assert found.report.criterion == pytest.approx(fitted.report.criterion, rel=0.1)


@pytest.mark.parametrize(
    ("loss", "complaint"),
    [
        ("sum(q in group, sum(i, x[q,i]))*g", "array of another row"),
        ("sum(q in group, g[q]*w[0])", "reads `w`"),
        ("sum(q in group, sum(r in group, g[r]*g[q]))", "for each other row"),
        ("sum(q in rows, g[q])", "range"),
    ],
)
def test_what_is_not_supported_says_so(loss, complaint):
    with pytest.raises(SpecError, match=complaint) as raised:
        load_spec({"extends": "conditional-logit", "criterion": {"loss": loss}})
    assert "not supported" in str(raised.value)
