"""Random specs that see more than one row's x and target: columns, statistics, means and groups."""

from random import Random
from typing import Any

from fuzzing import weighted_specs as plain
from fuzzing.formulas import CONSTANTS, LETTERS, SHAPES, Writer

_MORE_SHAPES = [
    *("tan(tanh({u}))", "asin(sin({u})/2)", "acos(sigmoid({u})/2)", "atanh(cos({u})/2)"),
    "digamma(1 + {u}^2)",
]
#: What keeps a sum convex, so that there are proofs to look for counterexamples to.
_PROVABLE = [
    *("{u} + {v}", "{u} - {v}", "{u}*{v}", "{u}^2", "-{u}", "softplus({u})", "max({u}, {v})"),
    *("abs({u})", "b*{u}", "max(0, {u})^2", "log(cosh({u}))", "sqrt(1 + {u}^2)"),
]
_MARGINS = {
    "multilabel": [
        "sum(e, softplus(-z[e]*g[e]))",
        "sum(e, (t[e] - sigmoid(g[e]))^2)",
        "(z[0]*g[1])",
    ],
    "targets": ["sum(e, (t[e] - g[e])^2)", "max_over(e, t[e] - g[e])", "sum(e, t[e]*g[e])"],
    **plain.MARGINS,
}
_COLUMNS = {"A": "flag", "E": "positive", "O": "real", "U": "unit"}
_OTHER_ROWS = [
    *("t[q] < t", "t[q] >= t", "t[q] == t", "A[q] == A", "q < row", "q != row", "A[q] == 1"),
    *("O[q] <= t", "O > O[q]", "abs(O[q] - O) < 1", "A == 1", "g[q] > g", "(A[q] == 1 or t > 0)"),
]
_NORMS = [
    *("w0^2", "sqrt(sum(i, w[i]^2))", "sum(i > 0, abs(w[i] - w[i - 1]))"),
    *("sum(i, factor[i]*abs(w[i]))", "sqrt(w0^2 + sum(i, (factor[i]*w[i] - b)^2))"),
]
_CONSTRAINTS = [
    *("w[i] >= 0", "-b <= w[i] <= factor[i]", "w[i] >= w[i - 1]", "sum(i, w[i]) == w0"),
    *("sum(i, factor[i]*w[i]) <= b", "-b <= mean(g) <= gamma"),
]


class DataWriter(Writer):
    """Also computes subscripts, takes sizes, and puts any condition on a reduction."""

    def __init__(self, random: Random, arrays: dict[str, tuple[str, ...]]) -> None:
        super().__init__(random, arrays)
        self.shapes = _PROVABLE if self.chance(1 / 2) else SHAPES + _MORE_SHAPES

    def leaf(self, bound: str) -> str:
        read = super().leaf(bound)
        if read in self.arrays:  # a scalar, perhaps another row's
            return read
        name, _, rest = read.partition("[")
        subscripts = rest[:-1].split(",")
        place = self.pick(range(len(subscripts)))
        if not (k := subscripts[place]).isalpha() or self.chance(1 / 2):
            return read
        size = f"size({'c' if k == 'label' else k})"
        position, form = self.pick(
            [
                (f"{k} - 1", f"where({k} > 0, {{}}, b)"),
                (f"{k} + 1", f"where({k} + 1 >= {size}, 0, {{}})"),
                (f"2*{k}", f"where(2*{k} < {size}, {{}}, 1)"),
                (f"{k} - shift", f"where({k} >= shift, {{}}, 0)"),
                (f"{size} - 1 - {k}", "{}"),
                (k, f"({{}}/{size})"),
            ]
        )
        subscripts[place] = position
        return form.format(f"{name}[{','.join(subscripts)}]")

    def reduced(self, reducer: str, letter: str, body: str) -> str:
        if reducer != "sum" or self.chance(2 / 3):
            return super().reduced(reducer, letter, body)
        test = self.pick([f"{letter} > 0", f"{self.over(letter, letter)} > b", f"2*{letter} != 2"])
        return f"sum({letter} if {test}, {body})"


def _start(random: Random, tasks: list[str]) -> tuple[dict[str, Any], DataWriter, DataWriter]:
    """A spec that lacks its criterion, and writers of a row's formulas and of the weights'."""
    writer = DataWriter(random, {"x": ("features",)})
    task = writer.pick(tasks)
    classes = ("classes",) * (task not in ("binary", "regression"))
    columns = dict(_COLUMNS)
    constants: dict[str, Any] = CONSTANTS | {"eta": 0.1, "shift": 1, "factor[i]": "1/(1 + i)"}
    fixed: dict[str, tuple[str, ...]] = {"factor": ("features",)}
    if classes:
        columns["V[c]"], constants["cost[c,e]"] = "unit", "abs(c - e) + b"
        fixed["cost"] = classes * 2
    of_row = dict.fromkeys(_COLUMNS, ()) | ({"V": classes} if classes else {})
    statistics = {}
    if writer.chance(1 / 2):
        statistics["centre[i]"] = _mean(DataWriter(random, writer.arrays | of_row), "i", "x[i]")
        fixed["centre"] = ("features",)
    writer.arrays |= fixed | of_row
    discriminant = statistics | plain.discriminant(writer, classes)
    if writer.chance(1 / 3):
        discriminant[plain.head("g", classes)] += writer.pick([" + O", " + log(E)", " - b*A"])
    weights = {name: writer.arrays[name] for name in ("w", "w0", "v") if name in writer.arrays}
    discriminant["weights"] = {plain.head(*weight): "normal(0, 0.1)" for weight in weights.items()}
    if "v" not in weights and writer.chance(1 / 4):
        _add_convolution(writer, discriminant, plain.head("g", classes))
    if writer.chance(1 / 2) or tasks == ["binary", "regression"]:
        writer = DataWriter(random, of_row | ({"cost": classes * 2} if classes else {}))
    writer.arrays |= {"g": classes, "t": classes}
    writer.arrays |= {"z": classes} if task in ("binary", "multilabel") else {}
    writer.has_label = task == "multiclass"
    document = {
        "task": "regression" if task == "targets" else task,
        "constants": constants,
        "columns": columns,
        "discriminant": discriminant,
        "criterion": {"p": writer.formula("", writer.pick([0, 0, 1]), writer.pick(_MARGINS[task]))},
    }
    writer.arrays["p"] = ()
    return document, writer, DataWriter(random, weights | {"factor": ("features",)})


def _add_convolution(writer: Writer, block: dict[str, Any], score: str) -> None:
    size, term = writer.pick(
        [
            ("d - 1", "sum(u, K[u]*x[f + u])"),
            ("d", "sum(u if f >= u, K[u]*x[f - u])"),
            ("d/2", "max_over(u, K[u]*x[2*f + u])"),
            ("d", "sum(u, K[u]*where(f + u < d, x[f + u], b))"),
        ]
    )
    block["sizes"] |= {"u": 2, "f": size}
    block["weights"] |= {"K[u]": "normal(0, 1)", "gain[f]": 1}
    block["filtered[f]"] = writer.pick(["{}", "tanh({})"]).format(term)
    block[score] = f"{block.pop(score)} + sum(f, gain[f]*filtered[f])"


def _mean(writer: Writer, bound: str, start: str) -> str:
    test = writer.pick(["", "", " if A == 1", " if A == 0", " if O > 0 or A == 1"])
    test = " if A == 1 or p > b" if "p" in writer.arrays and writer.chance(1 / 5) else test
    body = writer.formula(bound, writer.pick([0, 1]), start)
    return f"{writer.pick(['mean', 'mean', 'total'])}({body}{test})"


def _finished(
    document: dict[str, Any], of_weights: Writer, protocols: tuple[str, ...] = plain.PROTOCOLS
) -> dict[str, Any]:
    criterion = document["criterion"]
    if of_weights.chance(1 / 2):
        terms = filter(None, [criterion.pop("penalty", ""), plain.penalty(of_weights)])
        criterion["penalty"] = " + ".join(terms)
    update = plain.update(of_weights, "p", protocols)
    if update != "auto" and of_weights.chance(1 / 4):
        update = {"protocol": update["protocol"], "rule": {"a": "a - eta*epoch/epochs*grad"}}
    text = repr([document["discriminant"], criterion])
    columns = {key: domain for key, domain in document["columns"].items() if key[0] in text}
    constants = {k: v for k, v in document["constants"].items() if "[" not in k or k[:4] in text}
    if "cost" in text:  # it may be read only at fixed places
        criterion["ties[c,e]"] = "cost[c,e]*g[c]*g[e]"
    if "factor" in text:
        criterion["tie[i]"] = "factor[i]*x[i]"
    return document | {"constants": constants, "columns": columns, "update": update}


def columns(random: Random) -> dict[str, Any]:
    document, writer, of_weights = _start(random, [*_MARGINS])
    criterion, axes = document["criterion"], writer.arrays["t"]
    if writer.chance(1 / 2):
        letters = "".join(LETTERS[axis][0] for axis in axes)
        rows = DataWriter(random, dict.fromkeys(_COLUMNS, ()) | {"t": axes})
        criterion[plain.head("s", axes)] = _mean(rows, letters, rows.read("t", letters))
        writer.arrays["s"] = axes
    if writer.chance(1 / 4):  # a further predictor
        document["discriminant"]["weights"]["extra"] = 0.5
        criterion["p"] += writer.pick(["*exp(extra) - extra", " + softplus(extra - O)"])
    criterion["loss"] = writer.formula("", writer.pick([1, 2, 2]), "p")
    criterion["reduce"] = writer.pick(["mean", "sum"])
    return _finished(document, of_weights, (*plain.PROTOCOLS, "auto", "auto"))


def constrained(random: Random) -> dict[str, Any]:
    """Zero weights meet all of its constraints."""
    writer = Writer(random, {"g": ()})
    task, writer.shapes = writer.pick(["binary", "regression"]), _PROVABLE
    loss = writer.formula("", 1, f"{writer.pick(plain.MARGINS[task])}^2")
    penalty = f"b*sum(i, w[i]^2) + gamma*{writer.pick(_NORMS)}"
    subject_to = random.sample(_CONSTRAINTS, writer.pick([1, 2]))
    return {
        "task": task,
        "constants": CONSTANTS | {"factor[i]": "1/(1 + i)"},
        "discriminant": {"weights": {"w[i]": 0, "w0": 0}, "g": "sum(i, factor[i]*w[i]*x[i]) + w0"},
        "criterion": {"loss": loss, "penalty": penalty, "subject_to": subject_to},
        "update": "auto",
    }


def means(random: Random) -> dict[str, Any]:
    document, writer, of_weights = _start(random, [*_MARGINS])
    criterion, axes = document["criterion"], writer.arrays["g"]
    aim = writer.pick(["penalty", "minimize", "maximize"])
    if aim == "penalty":
        criterion["loss"] = writer.formula("", writer.pick([0, 1]), "p")
        criterion["reduce"] = writer.pick(["mean", "sum"])
    letters = "".join(LETTERS[axis][0] for axis in axes)
    criterion[plain.head("first", axes)] = _mean(writer, letters, writer.read("g", letters))
    writer.arrays["first"] = axes
    criterion["second"] = _mean(writer, "", writer.pick(["p", f"(p - {writer.read('first', '')})"]))
    outer = DataWriter(random, {"first": axes, "second": ()})
    start = f"(second {outer.pick('+-*')} {outer.read('first', '')})"
    criterion[aim] = outer.formula("", outer.pick([0, 1, 2]), start)
    return _finished(document, of_weights, ("auto", "auto", "batch", "mini-batch"))


def groups(random: Random) -> dict[str, Any]:
    document, writer, of_weights = _start(random, ["binary", "regression"])
    criterion, names = document["criterion"], ["g", "p"]
    for name in ("first", "second")[: writer.pick([1, 2])]:
        others = {f"{known}[q]": () for known in (*names, "t", "O")}
        pairs = DataWriter(random, others | (writer.arrays if writer.chance(1 / 2) else {}))
        body = pairs.formula("", pairs.pick([0, 1, 1, 2]), f"{pairs.pick(names)}[q]")
        tests = " and ".join(random.sample(_OTHER_ROWS, pairs.pick([0, 1, 1, 2])))
        reducer = pairs.pick(["sum", "sum", "logsumexp", "max_over", "min_over"])
        if reducer != "sum":  # some row must count
            tests = pairs.pick(
                ["", "t[q] >= t", "t[q] == t", "A[q] == A and O[q] <= O", "q <= row"]
            )
        body = f"exp(sin({body}))" if pairs.chance(1 / 6) else body
        criterion[name] = f"{reducer}(q in group{f' if {tests}' * bool(tests)}, {body})"
        writer.arrays[name] = ()
        names.append(name)
    start = f"({names[-1]} - {names[-2]})"
    criterion["loss"] = writer.formula("", writer.pick([0, 1, 1]), start)
    criterion["reduce"] = writer.pick(["mean", "sum"])
    return _finished(document, of_weights, ("auto", "auto", "batch", "mini-batch"))
