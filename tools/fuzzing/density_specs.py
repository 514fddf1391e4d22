"""Random specs with class densities. None needs to integrate to 1 for its kernels to be right."""

import re
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from fuzzing.formulas import CONSTANTS, Writer

#: Log densities of one value `f` whose maxima have closed forms, with their parameters' domains.
_CLOSED_FORMS = [
    ("-({f} - {mu})^2/(2*{v}) - log(2*pi*{v})/2", {"mu": "real", "v": "positive"}),
    ("-(({f} - {mu})/{v})^2/2 - log({v})", {"mu": "real", "v": "positive"}),
    ("log({v})/2 - b*{v}*({mu} - {f})^2", {"mu": "real", "v": "positive"}),
    ("-({f} - gamma*{mu})^2/b", {"mu": "real"}),
    ("{f}^2*log({v}) - {v}", {"v": "positive"}),
    ("log({v}) - {v}*(b + {f}^2)", {"v": "positive"}),
    ("sigmoid({f})*log({mu}) + (1 - sigmoid({f}))*log(1 - {mu})", {"mu": "unit"}),
]
_QUADRATIC = "sum(i, sum(m, ({f} - mu[i])*{matrix}[i,m]*({other} - mu[m])))"
_OF_QUADRATIC = ["-q/2", "-q/2", "-(gamma + d)/2*log(1 + q/gamma)", "-sqrt(b + q)", "-q^gamma"]


def density(random: Random) -> dict[str, Any]:
    writer = Writer(random, {})
    value = writer.formula("i", writer.pick([0, 0, 1]), "x[i]")
    kinds = [_closed_form, _closed_form, _any_form, _any_form, _elliptical]
    kind = writer.pick([*kinds, conjugate, _counts, *(partial(_mixture, k) for k in kinds[1:])])
    return {"task": "multiclass", "constants": CONSTANTS, "criterion": "likelihood"} | kind(
        writer, value
    )


def _parameters(writer: Writer, domains: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """How each is read, and its declaration. The first differs between the classes."""
    heads = {name: name + "[i]" * writer.chance(3 / 4) for name in domains}
    return heads, {
        heads[name]: "shared " * (place > 0 and writer.chance(1 / 3)) + domain
        for place, (name, domain) in enumerate(domains.items())
    }


def _closed_form(writer: Writer, value: str) -> dict[str, Any]:
    form, domains = writer.pick(_CLOSED_FORMS)
    heads, parameters = _parameters(writer, domains)
    log_density = f"sum(i, {form.format(f=value, **heads)})"
    return {"discriminant": {"parameters": parameters, "log_density": log_density}}


def _any_form(writer: Writer, value: str) -> dict[str, Any]:
    heads, parameters = _parameters(writer, {"mu": "real", "v": writer.pick(["positive", "unit"])})
    writer.arrays |= {name: ("features",) * (head != name) for name, head in heads.items()}
    writer.arrays |= {"x": ("features",), "r": ("features",)}
    term = writer.formula("i", writer.pick([1, 2, 2]), "r[i]")
    discriminant = {
        "parameters": parameters,
        "r[i]": f"({value} - {heads['mu']})/{heads['v']}",
        "log_density": f"sum(i, -{term} - log({heads['v']}))",
    }
    return {"discriminant": discriminant}


def _elliptical(writer: Writer, value: str) -> dict[str, Any]:
    matrix, sign = writer.pick([("inverse(S)", "-"), ("S", "+")])
    domain = "shared " * writer.chance(1 / 3) + "positive-definite"
    discriminant = {
        "parameters": {"mu[i]": "real", "S[i,m]": domain},
        "q": _QUADRATIC.format(f=value, other=value.replace("[i]", "[m]"), matrix=matrix),
        "log_density": f"{writer.pick(_OF_QUADRATIC)} {sign} logdet(S)/2",
    }
    return {"discriminant": discriminant}


def _counts(writer: Writer, value: str) -> dict[str, Any]:
    """A simplex over the features or over categories, perhaps shared or under a prior."""
    head, term = writer.pick(
        [
            ("p[i]", "{f}^2*log(p[i])"),
            ("p[i]", "log(b + p[i]*{f}^2)"),
            ("p[i,k]", "sum(k, ({f} - k)^2*log(p[i,k]))"),
        ]
    )
    discriminant = {
        "sizes": {"k": 2},
        "parameters": {head: "simplex"},
        "log_density": f"sum(i, {term.format(f=value)})",
    }
    prior = writer.pick(["b*log({})", "-b*{}^2"]).format(head)
    prior = f"sum(i, {f'sum(k, {prior})' if 'k' in head else prior})"
    return {"discriminant": discriminant} | (
        {"criterion": {"log_prior": prior}} if writer.chance(2 / 3) else {}
    )


def _mixture(
    kind: Callable[[Writer, str], dict[str, Any]], writer: Writer, value: str
) -> dict[str, Any]:
    """Another kind as the component. Its first parameter, and most others, get the index o."""
    block = kind(writer, value)["discriminant"]
    names = [head.partition("[")[0] for head in block["parameters"]]
    own = [name for place, name in enumerate(names) if not place or writer.chance(2 / 3)]
    own += [key.partition("[")[0] for key in block if key not in ("parameters", "log_density")]

    def indexed(text: str) -> str:
        pattern = rf"\b({'|'.join(own)})\b((?<=S)\))?(?:\[(.*?)\])?"
        return re.sub(pattern, lambda m: f"{m[1]}{m[2] or ''}[o{f',{m[3]}' if m[3] else ''}]", text)

    parameters = {indexed(head): domain for head, domain in block.pop("parameters").items()}
    term = indexed(block.pop("log_density"))
    # The last is a mixture in which no component is found, so the whole formula is compiled.
    total = writer.pick(
        [
            "logsumexp(o, log(P[o]) + {})",
            "log(sum(o, P[o]*exp({}))) - b",
            "logsumexp(o, log(P[o]) + o + {})",
        ]
    )
    discriminant = {
        "sizes": {"o": writer.pick([2, 3])},
        "parameters": {"P[o]": "simplex", **parameters},
        **{indexed(key): indexed(text) for key, text in block.items()},
        "log_density": total.format(term),
    }
    with_prior = "shared" not in str(parameters) and writer.chance(1 / 3)
    prior = {"criterion": {"log_prior": "gamma + b*sum(o, log(P[o]))"}} if with_prior else {}
    return {"discriminant": discriminant} | prior


def conjugate(writer: Writer, value: str) -> dict[str, Any]:
    """A normal mean of known variance, under a normal prior."""

    def normal(gap: str, variance: str) -> str:
        return f"sum(i, -({gap})^2/(2*{variance}) - log(2*pi*{variance})/2)"

    start = {"c0[i]": writer.pick(["0", "pooled_mean[i]"]), "w": writer.pick(["gamma", "b*d"])}
    posterior = {"c0[i]": f"(n*w*mean({value}) + b*c0[i])/(n*w + b)", "w": "w*b/(n*w + b)"}
    return {
        "discriminant": {
            "parameters": {"mu[i]": "real"},
            "log_density": normal(f"{value} - mu[i]", "b"),
        },
        "criterion": {"hyperparameters": start, "log_prior": normal("mu[i] - c0[i]", "w")},
        "update": {"posterior": posterior},
        "predict": {"log_predictive": normal(f"{value} - c0[i]", "(b + w)")},
    }
