import pytest

from prspec.compiler.explain.weighted import explain
from prspec.language import load_spec

SOFTMAX = {"p[c]": "exp(g[c])/sum(q, exp(g[q]))"}
STEP = {"protocol": "single-sample", "rule": {"a": "a - eta*grad"}}
CROSS_ENTROPY = "-t*log(p) - (1 - t)*log(1 - p)"


def network(depth, unit="tanh({})", residual=False):
    """Hidden layers of one size, so that no index tells them apart."""
    weights, formulas = {"w1[j,i]": 1}, {"net1[j]": "sum(i, w1[j,i]*x[i])"}
    formulas["h1[j]"] = unit.format("net1[j]")
    for k in range(2, depth + 1):
        weights[f"w{k}[j,m]"] = 1
        formulas[f"net{k}[j]"] = f"sum(m, w{k}[j,m]*h{k - 1}[m])"
        formulas[f"h{k}[j]"] = unit.format(f"net{k}[j]") + f" + h{k - 1}[j]" * residual
    weights["v[c,j]"] = 1
    formulas["g[c]"] = f"sum(j, v[c,j]*h{depth}[j])"
    return {"sizes": {"j": "hidden", "m": "hidden"}, "weights": weights, **formulas}


def build(task, criterion, discriminant=None, update=STEP, keys=(), **more):
    criterion = {"loss": criterion} if isinstance(criterion, str) else criterion
    constants = {"eta": 0.5, "b": 1, "kappa": 0.7, "tau": 0.3, "lambda": 0.1, "hidden": 2}
    document = {"task": task, "constants": constants, "criterion": criterion, "update": update}
    default = "linear-machine" if task == "multiclass" else "linear"
    return load_spec(document | {"discriminant": discriminant or default} | dict(keys) | more)


#: Specs that are not shipped, as the arguments of `build`.
UNUSUAL = {
    "lms": ("binary", "1/2*(b - z*g)^2", "homogeneous"),
    "batch-perceptron": (
        "binary",
        {"loss": "max(0, -z*g)", "reduce": "sum"},
        "homogeneous",
        STEP | {"protocol": "batch"},
    ),
    "cross-entropy": ("binary", {"p": "1/(1 + exp(-g))", "loss": CROSS_ENTROPY}),
    "probit": ("binary", "-log(Phi(z*g))"),
    "cloglog": ("binary", {"p": "1 - exp(-exp(g))", "loss": CROSS_ENTROPY}),
    "hinge": ("binary", {"loss": "max(0, 1 - z*g)", "penalty": "lambda/2*sum(i, w[i]^2)"}),
    "huber": (
        "regression",
        {"r": "t - g", "loss": "where(abs(r) <= kappa, r^2/2, kappa*(abs(r) - kappa/2))"},
    ),
    "huber-min": ("regression", {"m": "min(abs(t - g), kappa)", "loss": "m*(abs(t - g) - m/2)"}),
    "pinball": ("regression", "max(tau*(t - g), (tau - 1)*(t - g))"),
    "poisson": ("regression", {"mu": "exp(g)", "loss": "mu - t*log(mu)"}),
    "log-cosh": ("regression", "log(cosh(t - g))", None, "auto"),
    "lasso": (
        "regression",
        {"loss": "(t - g)^2", "penalty": "lambda*sum(i != 0, abs(a[i]))"},
        "homogeneous",
        "auto",
    ),
    "crammer-singer": ("multiclass", "max(0, 1 + max_over(c != label, g[c]) - g[label])"),
    "weston-watkins": ("multiclass", "sum(c != label, max(0, 1 + g[c] - g[label])^2)"),
    "brier": ("multiclass", SOFTMAX | {"loss": "sum(c, (t[c] - p[c])^2)"}),
    "group-lasso": (
        "multiclass",
        {
            "loss": "logsumexp(c, g[c]) - g[label]",
            "penalty": "lambda*sum(i, sqrt(sum(c, w[c,i]^2)))",
        },
        None,
        "auto",
    ),
    "relu": (
        "multiclass",
        SOFTMAX | {"loss": "-sum(c, t[c]*log(p[c]))"},
        network(2, "max(0, {})"),
    ),
    "residual-mish": (
        "multiclass",
        "sum(c, (t[c] - g[c])^2)",
        network(3, "{0}*tanh(softplus({0}))", residual=True),
    ),
    "unnamed-net": (
        "binary",
        "1/2*(t - g)^2",
        {
            "sizes": {"j": "hidden"},
            "weights": {"w[j,i]": 1, "v[j]": 1, "v0": 0},
            "h[j]": "tanh(sum(i, w[j,i]*x[i]))",
            "g": "sigmoid(sum(j, v[j]*h[j]) + v0)",
        },
    ),
    "inline-relu": (
        "regression",
        "(t - g)^2/2",
        {
            "sizes": {"j": "hidden"},
            "weights": {"w[j,i]": 1, "w0[j]": 0, "v[j]": 1},
            "g": "sum(j, v[j]*max(0, sum(i, w[j,i]*x[i]) + w0[j]))",
        },
    ),
    "long-chain": (
        "binary",
        {"u0": "z*g", "u1": "u0^2/9"}
        | {f"u{k}": f"tanh(u{k - 1})*u{k - 2}/2 + u{k - 1}" for k in range(2, 12)}
        | {"loss": "u11"},
    ),
    "sigmoid-output": (
        "binary",
        "-t*log(g) - (1 - t)*log(1 - g)",
        {"weights": {"w[i]": 0, "w0": 0}, "g": "sigmoid(sum(i, w[i]*x[i]) + w0)"},
    ),
    "rbf": (
        "regression",
        "(t - g)^2/2",
        {
            "sizes": {"j": "hidden"},
            "weights": {"mu[j,i]": 1, "sigma[j]": 1, "v[j]": 1},
            "h[j]": "exp(-sum(i, (x[i] - mu[j,i])^2)/(2*sigma[j]^2))",
            "g": "sum(j, v[j]*h[j])",
        },
        {"rule": "optimal-step"},
    ),
    "factorization": (
        "binary",
        "log(1 + exp(-z*g))",
        {
            "sizes": {"f": "hidden"},
            "weights": {"w[i]": 0, "v[i,f]": 1},
            "s[f]": "sum(i, v[i,f]*x[i])",
            "g": "sum(i, w[i]*x[i]) + sum(f, s[f]^2 - sum(i, v[i,f]^2*x[i]^2))/2",
        },
    ),
    "tied": (
        "regression",
        "(t - g)^2 + sum(i, w[i,i])^2",
        {"weights": {"w[i,m]": 0}, "g": "sum(i, sum(m, w[i,m]*w[m,i]*x[i]*x[m])) + w[0,1]"},
        {"rule": "newton"},
    ),
    "fair-network": (
        "multiclass",
        {
            "loss": "sum(c, cost[label,c]*g[c]^2)/sum(c, t[c]*mean(t[c]))",
            "gap[c]": "mean(g[c] if A == 1) - mean(g[c] if A == 0)",
            "penalty": "sum(c, gap[c]^2) + sum(j, (mean(h1[j]) - b)^2)"
            " + sum(j, sum(i > 0, abs(w1[j,i] - w1[j,i - 1])))",
        },
        network(1),
        {"protocol": "mini-batch", "rule": {"a": "a - (1 - epoch/epochs)*grad"}},
        {
            "constants": {"b": 1, "hidden": 2, "cost[c,e]": [[0, 1], [5, 0]]},
            "columns": {"A": "flag"},
        },
    ),
    "convolution": (
        "regression",
        "sum(c, (t[c] - g[c])^2)/size(c) + asin(tanh(g[0]))",
        {
            "sizes": {"u": 2, "p": "d - 1"},
            "weights": {"K[u]": 1, "v[c,p]": 1},
            "g[c]": "sum(p, v[c,p]*tanh(sum(u, K[u]*x[p + u])))",
        },
    ),
    "ranking-network": (
        "regression",
        {
            "centred": "g - sum(q in group, g[q])/sum(q in group, 1)",
            "pairs": "sum(q in group if t[q] < t, max(0, 1 + centred[q] - centred))",
            "loss": "sqrt(1 + pairs) + max_over(q in group, g[q]) + logsumexp(q in group, g*g[q])",
        },
        {"weights": {"w[i]": 1}, "g": "tanh(sum(i, w[i]*x[i]))"},
        "auto",
    ),
}
SHIPPED = ["perceptron", "perceptron-margin", "relaxation", "widrow-hoff", "logistic", "focal"]
SHIPPED += ["softmax", "backprop", "mlp", "distillation", "fisher", "label-smoothing", "ldam"]
SHIPPED += ["multilabel-logistic", "negative-binomial", "ordinal", "poisson-rate", "soft-f1"]
SHIPPED += ["passive-aggressive", "tobit", "auc", "conditional-logit", "cox"]


@pytest.fixture(name="build")
def build_fixture():
    return build


@pytest.fixture(name="network")
def network_fixture():
    return network


@pytest.fixture(scope="session")
def spec_named():
    return lambda name: build(*UNUSUAL[name]) if name in UNUSUAL else load_spec(name)


@pytest.fixture(scope="session", params=[*SHIPPED, *UNUSUAL])
def any_spec(request, spec_named):
    return spec_named(request.param)


@pytest.fixture(scope="session")
def any_document(any_spec):
    return explain(any_spec)
