"""Random specs that compare two samples: kernel machines, windows and distances."""

from random import Random
from typing import Any

from fuzzing.formulas import CONSTANTS, Writer
from fuzzing.weighted_specs import MARGINS, PREDICTIONS

#: Each stays the same when x and u are exchanged.
_TERMS = [
    *("(x[i] - u[i])^2", "(x[i] - u[i])^2", "x[i]*u[i]", "x[i]*u[i]", "abs(x[i] - u[i])"),
    *("min(x[i], u[i])", "(x[i] + u[i])^2", "abs(x[i] - u[i])^gamma", "(x[i] != u[i])"),
    *("((x[i] - u[i])/b)^2", "(x[i]^2 + u[i]^2)", "sqrt(x[i]*u[i])", "cos(x[i] - u[i])"),
    "where(x[i] + u[i] > 0, (x[i] - u[i])^2/(x[i] + u[i]), 0)",
]
_WHOLE = [
    "sum(i, x[i]*u[i])/sqrt(sum(i, x[i]^2)*sum(i, u[i]^2))",
    "sum(i, x[i]^2) - 2*sum(i, x[i]*u[i]) + sum(i, u[i]^2)",
    "sqrt(sum(i, (x[i] - u[i])^2))",
    "sum(i, sum(m, (x[i] - u[i])*(x[m] - u[m])/(1 + abs(i - m))))",
    "x[0]*u[0] + sum(i != 0, abs(x[i] - u[i]))/d",
]
_PROFILES = [
    *("exp(-{}^2)", "exp(-abs({})/b)", "1/(1 + {}^2)", "max(0, 1 - {}^2)", "(abs({}) <= gamma)"),
    *("sigmoid(-{})", "(1 + {}^2)^(-gamma)", "softplus(-{})", "Phi(-{})", "1/cosh({})"),
]
_OWN_TERMS = [
    *("alpha[p]", "alpha[p]", "b*alpha[p]", "alpha[p] - alpha[p]^2/(2*gamma)"),
    *("alpha[p]*(1 + b*z[p])", "-(alpha[p] - b)^2", "alpha[p]*where(z[p] > 0, b, 1) - 1/n"),
]
_DOUBLE_SUMS = [
    "1/2*sum(p, sum(q, alpha[p]*alpha[q]*z[p]*z[q]*K[p,q]))",
    "b*sum(p, alpha[p]*z[p]*sum(q, K[q,p]*z[q]*alpha[q]))/n",
    "sum(p, sum(q, alpha[p]*alpha[q]*z[p]*z[q]*(K[p,q] + (p == q)/gamma)))/2",
]
_CONSTRAINTS = [
    ["0 <= alpha[p] <= gamma", "alpha[p] >= 0", "-b <= z[p]*alpha[p] <= gamma/n"],
    ["alpha[p] <= where(z[p] > 0, b, gamma)", "2*alpha[p] - 1 <= b"],
    ["sum(p, z[p]*alpha[p]) == 0", "b*sum(p, alpha[p]*z[p]) == gamma - 1"],
]
#: Of a margin or a residual. Most are convex, and made of linear and quadratic pieces.
_LOSSES = [
    *("max(0, 1 - {})", "max(0, b - {})^2", "max(0, abs({}) - b)", "max(b*{0}, (b - 1)*{0})"),
    *("where(abs({0}) <= b, {0}^2/2, b*(abs({0}) - b/2))", "max(0, abs({}) - b)^2", "{}^2"),
    *("abs({0}) + max(0, {0} - gamma)^2", "max(b - {0}, 2*b - 3*{0})", "softplus(-{})"),
    *("min(2, max(0, 1 - {}))", "log(cosh({}))"),
]
_PENALTIES = ["b/2*norm(w)^2", "norm(w)^2/(gamma*n)", "b*(norm(w)^2 + gamma*dot(w, w))"]
_LINEAR_RULES = [
    *({"a": "a - eta*grad"}, {"a": "a - eta/sqrt(k)*grad"}, {"a": "(1 - eta*b)*a - eta*grad"}),
    {"rate": "eta/(1 + p^2)", "trial": "a - rate*grad", "a": "(trial + k*a)/(k + 1)"},
]


def _comparison(random: Random, *, symmetric: bool) -> tuple[dict[str, str], str]:
    """Helper formulas of x and u, and a formula of those."""
    both = {} if symmetric else {"x": ("features",), "u": ("features",)}
    helpers, writer = {}, Writer(random, both)
    for name in ("r", "s")[: writer.pick([1, 1, 2])]:
        term = writer.formula("i", writer.pick([0, 0, 1, 2]), f"({writer.pick(_TERMS)})")
        reducer = writer.pick([*["sum"] * 5, "max_over", "min_over", "logsumexp"])
        plain = f"{reducer}(i, {term})"
        helpers[name] = writer.pick([plain, plain, writer.reduced(reducer, "i", term)])
        helpers[name] = writer.pick(_WHOLE) if writer.chance(1 / 5) else helpers[name]
    writer.arrays |= dict.fromkeys([*helpers, "d"], ())
    return helpers, writer.formula("", writer.pick([0, 1, 1, 2]), f"({'*'.join(helpers)})")


def dual(random: Random) -> dict[str, Any]:
    helpers, kernel = _comparison(random, symmetric=True)
    maximize = f"sum(p, {random.choice(_OWN_TERMS)}) - {random.choice(_DOUBLE_SUMS)}"
    stated = zip(_CONSTRAINTS, (0.9, 0.3, 0.7), strict=True)
    subject_to = [random.choice(choices) for choices, chance in stated if random.random() < chance]
    return {
        "task": "binary",
        "constants": CONSTANTS,
        "discriminant": helpers | {"kernel": kernel},
        "criterion": {"maximize": maximize, "subject_to": subject_to},
    }


def primal(random: Random) -> dict[str, Any]:
    helpers, kernel = _comparison(random, symmetric=True)
    writer = Writer(random, {"p": ()})
    margin = writer.pick(MARGINS[task := writer.pick(MARGINS)])
    loss = writer.pick(_LOSSES).format("p") + writer.pick(["", "", "*gamma"])
    loss = writer.formula("", 2, "p") if writer.chance(1 / 4) else loss
    criterion = {"p": margin, "loss": loss, "reduce": writer.pick(["mean", "sum"])}
    update: Any = "auto"
    if writer.chance(2 / 5):
        update = {"protocol": "single-sample", "rule": writer.pick(_LINEAR_RULES)}
        update |= {"when": "p <= b"} if writer.chance(1 / 3) else {}
    if update == "auto" or writer.chance(1 / 2):
        criterion["penalty"] = writer.pick(_PENALTIES)
    key, predictions = PREDICTIONS[task]
    return {
        "task": task,
        "constants": CONSTANTS | {"eta": 0.1},
        "discriminant": helpers | {"kernel": kernel},
        "criterion": criterion,
        "update": update,
        **({"predict": {key: writer.pick(predictions)}} if writer.chance(1 / 5) else {}),
    }


def windows(random: Random) -> dict[str, Any]:
    helpers, spread = _comparison(random, symmetric=random.random() < 0.7)
    normaliser = random.choice(["", "/b^d", "/(2*pi*b^2)^(d/2)", "*sqrt(n)"])
    window = random.choice(_PROFILES).format(spread) + normaliser
    return _classifier(helpers | {"window": window})


def neighbours(random: Random) -> dict[str, Any]:
    helpers, distance = _comparison(random, symmetric=random.random() < 0.7)
    far = Writer(random, {"distance": ()}).formula("", random.choice([0, 1]), "distance")
    vote = random.choice(["1", "1/distance", *_PROFILES]).format(far)
    return _classifier(helpers | {"distance": distance, "neighbours": 3, "vote": vote})


def _classifier(discriminant: dict[str, Any]) -> dict[str, Any]:
    return {"task": "multiclass", "constants": CONSTANTS, "discriminant": discriminant}
