"""`logistic` and `mlp` as one would write them for JAX: `jax_script.py MODEL FILE.csv FACTOR`."""

import sys
from typing import Any

import numpy as np

PENALTY = 1e-4


def _jax() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def logistic(X: Any, y: Any, factor: float) -> float:
    from scipy.optimize import minimize

    jax, z = _jax(), 2 * y - 1

    def criterion(a: Any) -> Any:
        losses = jax.nn.softplus(-factor * z * (X @ a[1:] + a[0]))
        return losses.mean() + PENALTY / 2 * a[1:] @ a[1:]

    both, start = jax.jit(jax.value_and_grad(criterion)), np.zeros(X.shape[1] + 1)
    return float(minimize(both, start, jac=True, method="L-BFGS-B").fun)


def mlp(X: Any, y: Any, factor: float) -> float:
    jax, rng, labels = _jax(), np.random.default_rng(0), y.astype(int)
    each, xp = jax.tree.map, jax.numpy

    def criterion(weights: Any, X: Any, labels: Any) -> Any:
        w, w0, v, v0 = weights
        net = X @ w.T + w0
        logs = jax.nn.log_softmax(net * jax.nn.sigmoid(factor * net) @ v.T + v0)
        loss = -xp.take_along_axis(logs, labels[:, None], 1).mean()
        return loss + PENALTY / 2 * ((w**2).sum() + (v**2).sum())

    def adam(state: Any, rows: Any) -> Any:
        a, m, r, k = state
        grad = jax.grad(criterion)(a, xp.asarray(X)[rows], xp.asarray(labels)[rows])
        m = each(lambda m, g: 0.9 * m + 0.1 * g, m, grad)
        r = each(lambda r, g: 0.999 * r + 0.001 * g**2, r, grad)
        rate, bias = 0.003 / (1 - 0.9**k), 1 - 0.999**k
        a = each(lambda a, m, r: a - rate * m / (xp.sqrt(r / bias) + 1e-8), a, m, r)
        return (a, m, r, k + 1), None

    w, v = (rng.uniform(-1, 1, shape) / shape[1] ** 0.5 for shape in ((64, X.shape[1]), (2, 64)))
    start = w, np.zeros(64), v, np.zeros(2)
    rows = np.concatenate([rng.permutation(len(X)) for _ in range(200)])
    batches, zeros = rows[: len(rows) // 32 * 32].reshape(-1, 32), each(np.zeros_like, start)
    weights = jax.lax.scan(adam, (start, zeros, zeros, 1.0), batches)[0][0]
    return float(jax.jit(criterion)(weights, X, labels))


if __name__ == "__main__":
    table = np.loadtxt(sys.argv[2], delimiter=",", skiprows=1)
    fit = {"logistic": logistic, "mlp": mlp}[sys.argv[1]]
    print(fit(table[:, :-1], table[:, -1], float(sys.argv[3])))
