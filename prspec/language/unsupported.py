"""What authors try that the language lacks, each with the nearest thing that it has."""

from prspec.errors import SpecError
from prspec.language.source import Place, Text

MATRICES = "Write products with indices, as in `sum(i, w[i]*x[i])`."
SLICES = "Put a condition on the index, as in `sum(i if i >= 1, w[i]^2)`."
LOOKUPS = "To pick an element by a value, use a condition, as in `sum(j if j == school, u[j])`."
CONDITIONS = "A comparison is 1 or 0 as it stands, as in `(t > 0)*g`."
LISTS = "Numbers in a list go under `constants`, as in `cost[c]: [1, 5]`."
_GROUPS = "Give the groups with `--group` or `groups=`, and write `sum(q in group, ...)`."


def _by_word(table: dict[str, str]) -> dict[str, str]:
    return {word: advice for words, advice in table.items() for word in words.split()}


FUNCTIONS = _by_word(
    {
        "var variance": "Over the rows, write `mean((u - mean(u))^2)`.",
        "std sd stdev": "Over the rows, write `sqrt(mean((u - mean(u))^2))`.",
        "cov corr cor": "A covariance over the rows is `mean(u*v) - mean(u)*mean(v)`.",
        "median quantile percentile": "Over the rows there are `mean` and `total`. To fit a "
        "quantile, use the loss `max(tau*(t - g), (tau - 1)*(t - g))`.",
        "avg average E": "Over the rows, write `mean(...)`.",
        "count": "Write `total(condition)`.",
        "prod product": "For positive factors, write `exp(sum(i, log(...)))`.",
        "softmax": "Write `p[c]: exp(g[c]) / sum(j, exp(g[j]))`, and read `p[label]`.",
        "log_softmax logsoftmax": "Write `g[c] - logsumexp(j, g[j])`.",
        "argmax argmin": "`max_over(c, g[c])` is the largest value, and `g[c] == max_over(j, "
        "g[j])` says where it is.",
        "sort rank topk": "Count what lies above, as in `sum(j, g[j] > g[c])` or `sum(q in group, "
        "g[q] > g)`, or use `max_over`.",
        "cumsum": "Write `sum(j if j <= i, w[j])`.",
        "lag": "Write `sum(q in group if q == row - 1, g[q])`.",
        "transpose trace tr det inv outer matmul diag": MATRICES,
        "dot solve": "It belongs in `update`; elsewhere, write `sum(i, ...)`.",
        "norm": "It belongs in `update`; elsewhere, write `sqrt(sum(i, w[i]^2))`.",
        "len length": "Write `size(i)` for the size of an index, or `d` for that of `x`.",
        "zeros ones": "Give the name its indices, and one number, as in `w[i]: 0`.",
        "ifelse if iif": "Write `where(condition, a, b)`.",
        "I indicator step heaviside": CONDITIONS,
        "clip clamp": "Write `min(max(u, low), high)`.",
        "floor ceil round mod": "Use comparisons, or compute it beforehand as one of `columns`.",
        "relu": "Write `max(0, ...)`.",
        "huber": "Write `where(abs(r) <= 1, r^2/2, abs(r) - 1/2)`.",
        "pow power square": "Write a power with `^`.",
        "ln": "Write `log`: it is the natural logarithm.",
        "log2 log10": "Divide by the logarithm of the base, as in `log(u)/log(2)`.",
        "logit": "Write `log(p/(1 - p))`.",
        "expit logistic plogis": "Write `sigmoid`.",
        "gamma factorial choose beta": "Use `lgamma`: the logarithm of m! is `lgamma(m + 1)`.",
        "pnorm": "Write `Phi`.",
        "dnorm phi": "Write `exp(-u^2/2)/sqrt(2*pi)`.",
        "qnorm": "There is `Phi`. Compute its inverse beforehand, as a constant or a column.",
        "erfc": "Write `1 - erf(u)`.",
        "asinh": "Write `log(u + sqrt(u^2 + 1))`.",
        "integral integrate": "Write a closed form, or a quadrature over array constants.",
        "diff grad": "Write the derivative out. `expect` checks one that you worked out by hand.",
        "stop_gradient detach": "Every formula is differentiated. Give fixed values as `columns`.",
    }
)

KEYS = _by_word(
    {
        "offset exposure": "Declare it under `columns`, and add it to `g`, as `poisson-rate` does.",
        "constraints constraint bounds subject_to": "List them under `subject_to`, in `criterion`.",
        "loss objective minimize maximize": "Write `loss` or `minimize` in `criterion`.",
        "penalty regularization regularisation regularizer": "Write `penalty` in `criterion`.",
        "weights sample_weight class_weight": "What is learned goes under `weights`, in "
        "`discriminant`. Weights of rows and classes are options of training.",
        "family link": "Write the negative log-likelihood as `loss`, and the mean under `predict`.",
        "formula model features": "Write the score `g`, and any `features`, in `discriminant`.",
        "group groups strata": _GROUPS,
        "optimizer optimiser solver": "Write `update: auto`, or a rule such as `update: adam`.",
        "data target": "A spec holds no data. Give them to `prspec train` or to `fit`.",
    }
)

#: In `criterion`, these are meant as settings unless some formula reads them.
SETTINGS = ("constraints", "regularization", "regularisation", "weights", "class_weight", "offset")

#: Values of a key that has only a few.
CHOICES = _by_word(
    {
        "survival": "Use `regression` with a column for the event, as `cox` and `weibull` do.",
        "ordinal": "Use `multiclass` with cut points, as the spec `ordinal` does.",
        "ranking": f"Use `binary` or `regression`. {_GROUPS}",
        "integer categorical count": "Use `real` or `nonnegative`, with a number for each level.",
    }
)


def refusal(at: Place | Text, what: str, nearest: str) -> SpecError:
    return at.error(f"{what} is not supported", nearest)
