"""Random nets of one or two convolutions, with stride, dilation, padding, pooling and noise."""

from random import Random
from typing import Any

from fuzzing import weighted_specs as plain
from fuzzing.formulas import CONSTANTS, Writer

_ACTIVATIONS = ["{}", "tanh({})", "max(0, {})", "softplus({})", "{}^2"]
_NOISE = ["", "", "*bernoulli(b)/b", " + normal(0, b)", "*uniform(b, 1 + b)"]


def _window(writer: Writer, out: str, tap: str, size: str, term: str) -> tuple[str, str]:
    """The size of `out`, and a sum over two taps of `term`, which has a slot for the position."""
    stride, dilation, pad = (writer.pick(choices) for choices in ([1, 1, 2], [1, 1, 2], [0, 1]))
    at = f"{stride}*{out} + {dilation}*{tap} - {pad}"
    if dilation == 1 and not pad:
        return f"({size} - 2 + {stride})/{stride}", f"sum({tap}, {term.format(at)})"
    inside, term = f"0 <= {at} < {size}", term.format(at)
    forms = [f"sum({tap} if {inside}, {term})", f"sum({tap}, where({inside}, {term}, 0))"]
    return f"({size} - 1 + {stride})/{stride}", writer.pick(forms)


def convolutional(random: Random) -> dict[str, Any]:
    writer = Writer(random, {})
    task, pick = writer.pick(plain.MARGINS), writer.pick
    sizes: dict[str, Any] = {"f": pick([1, 2, 3]), "u": 2}
    sizes["p"], net = _window(writer, "p", "u", "d", "K[f,u]*x[{}]")
    weights, top, at = ["K[f,u]"], "h[f,p]", "p"
    block = {"net[f,p]": net, top: pick(_ACTIVATIONS).format("net[f,p]") + pick(_NOISE)}
    if writer.chance(1 / 2):
        sizes["o"] = 2
        sizes["q"], inner = _window(writer, "q", "u", "size(p)", "L[o,f,u]*h[f, {}]")
        block["second[o,q]"] = f"sum(f, {inner})"
        weights, top, at = [*weights, "L[o,f,u]"], "tanh(second[o,q])", "q"
    unit, c = "f" if at == "p" else "o", "c," * (task == "multiclass")
    block[f"pooled[{unit}]"] = f"{pick(['sum', 'max_over', 'logsumexp'])}({at}, {top})"
    block["g[c]" if c else "g"] = f"sum({unit}, V[{c}{unit}]*pooled[{unit}])"
    weights.append(f"V[{c}{unit}]")
    margin = pick(plain.MARGINS[task])
    return {
        "task": task,
        "constants": CONSTANTS | {"eta": 0.1},
        "discriminant": {"sizes": sizes, "weights": dict.fromkeys(weights, "normal(0, 1)")} | block,
        "criterion": {"loss": pick(["{}^2", "softplus({})", "sqrt(1 + {}^2)"]).format(margin)},
        "update": {"protocol": pick(["mini-batch"] * 3 + ["single-sample"]), "rule": "momentum"},
    }
