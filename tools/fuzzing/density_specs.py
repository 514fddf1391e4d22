"""Random specs with class densities. None needs to integrate to 1 for its kernels to be right."""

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
    kind = writer.pick([_closed_form, _closed_form, _any_form, _any_form, _elliptical, conjugate])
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
