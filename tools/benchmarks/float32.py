"""Networks in float32 under Adam, beside PyTorch and JAX. All take the same steps."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import prspec
from benchmarks.harness import Peer, Workload, workload
from prspec.language import load_spec

CLASSES, RATE, EPOCHS = 10, 0.001, 4
SIGNAL = {
    "sizes": {"f": 24, "u": 9, "p": "(d - 8)/2"},
    "weights": {"K[f,u]": 0, "V[c,f,p]": 0},
    "net[f,p]": "sum(u, K[f,u]*x[2*p + u])",
    "h[f,p]": "max(0, net[f,p])",
    "g[c]": "sum(f, sum(p, V[c,f,p]*h[f,p]))",
}


class _Torch:
    def __init__(self) -> None:
        import torch

        self.functions, self.tanh, self.relu = torch.nn.functional, torch.tanh, torch.relu
        self._last = torch.channels_last

    def convolve(self, images: Any, filters: Any, stride: int = 1) -> Any:
        return self.functions.conv2d(
            images.contiguous(memory_format=self._last), filters, stride=stride
        )

    def pool(self, images: Any) -> Any:
        return self.functions.max_pool2d(images, 2)


class _Jax:
    def __init__(self) -> None:
        import jax

        self.jax, self.tanh, self.relu = jax, jax.numpy.tanh, jax.nn.relu

    def convolve(self, images: Any, filters: Any, stride: int = 1) -> Any:
        return self.jax.lax.conv(images, filters, (stride, stride), "VALID")

    def pool(self, images: Any) -> Any:
        count, channels, height, width = images.shape
        return images.reshape(count, channels, height // 2, 2, width // 2, 2).max((3, 5))


Scores = Callable[[Any, dict[str, Any], Any], Any]


def _dense(library: Any, w: dict[str, Any], X: Any) -> Any:
    return library.tanh(X @ w["w"].T + w["w0"]) @ w["v"].T + w["v0"]


def _lenet(library: Any, w: dict[str, Any], X: Any) -> Any:
    h = X.reshape(-1, 1, 28, 28)
    for filters, bias in ((w["K"][:, None], w["k0"]), (w["L"], w["l0"])):
        h = library.relu(library.pool(library.convolve(h, filters)) + bias[:, None, None])
    return h.reshape(len(X), -1) @ w["V"].reshape(CLASSES, -1).T + w["v0"]


def _signal(library: Any, w: dict[str, Any], X: Any) -> Any:
    h = library.relu(library.convolve(X[:, None, None], w["K"][:, None, None], 2))
    return h.reshape(len(X), -1) @ w["V"].reshape(CLASSES, -1).T


def _with_torch(scores: Scores, start: dict[str, Any], X: Any, y: Any) -> Any:
    import torch

    library, w = _Torch(), {name: torch.tensor(a, requires_grad=True) for name, a in start.items()}
    optimiser = torch.optim.Adam(w.values(), RATE, fused=True)
    for rows, labels in [*zip(torch.from_numpy(X), torch.from_numpy(y), strict=True)] * EPOCHS:
        optimiser.zero_grad()
        library.functions.cross_entropy(scores(library, w, rows), labels).backward()
        optimiser.step()
    return {name: a.detach().numpy() for name, a in w.items()}


def _jax_epochs(scores: Scores) -> Any:
    library = _Jax()
    jax, each = library.jax, library.jax.tree.map

    def loss(w: Any, X: Any, y: Any) -> Any:
        logs = jax.nn.log_softmax(scores(library, w, X))
        return -jax.numpy.take_along_axis(logs, y[:, None], 1).mean()

    @jax.jit
    def step(w: Any, m: Any, r: Any, k: Any, X: Any, y: Any) -> Any:
        gradient = jax.grad(loss)(w, X, y)
        m = each(lambda m, g: 0.9 * m + 0.1 * g, m, gradient)
        r = each(lambda r, g: 0.999 * r + 0.001 * g * g, r, gradient)
        rate, late = RATE / (1 - 0.9**k), 1 - 0.999**k
        return each(lambda w, m, r: w - rate * m / ((r / late) ** 0.5 + 1e-8), w, m, r), m, r

    def epoch(start: Any, X: Any, y: Any) -> Any:
        state = start, each(np.zeros_like, start), each(np.zeros_like, start)
        for k, batch in enumerate([*zip(X, y, strict=True)] * EPOCHS, 1):
            state = step(*state, np.float32(k), *batch)
        return jax.block_until_ready(state[0])

    return epoch


def network(
    title: str,
    name: str,
    scores: Scores,
    shapes: dict[str, Any],
    batch: int,
    rows: int,
    **changes: Any,
) -> Workload:
    rng, spec = np.random.default_rng(0), copy.deepcopy(dict(load_spec(name).document))
    X = rng.standard_normal((rows, 784), np.float32)
    y = (X @ rng.standard_normal((784, CLASSES))).argmax(axis=1)
    start = {
        n: (0.05 * rng.standard_normal(shape)).astype(np.float32) for n, shape in shapes.items()
    }
    spec["discriminant"] = changes.pop("discriminant", spec["discriminant"])
    spec["criterion"].pop("penalty", None)
    settings = {"epochs": EPOCHS, "batch_size": batch, "order": "cyclic", "precision": "float32"}
    model = prspec.Classifier(spec, {"eta": RATE, **changes}, **settings)
    batches, epochs = (X.reshape(-1, batch, 784), y.reshape(-1, batch)), []

    def with_jax() -> Any:
        epochs[:] = epochs or [_jax_epochs(scores)]
        return epochs[0](start, *batches)

    def criterion(weights: Any) -> float:
        library = _Jax()
        g = scores(library, {n: np.asarray(a, np.float32) for n, a in weights.items()}, X[:1024])
        return -float(np.asarray(library.jax.nn.log_softmax(g))[np.arange(1024), y[:1024]].mean())

    return Workload(
        f"{title}, float32, Adam, {rows:,} rows, {EPOCHS} epochs, batches of {batch}",
        lambda: model.fit(X, y, initial_weights=start).weights_,
        {
            "PyTorch": Peer(partial(_with_torch, scores, start, *batches), 3),
            "JAX": Peer(with_jax, 3),
        },
        quality=criterion,
        tolerance=0.02,  # the same steps, but for rounding
    )


def lenet(first: int, second: int) -> Workload:
    shapes = {"K": (first, 5, 5), "k0": first, "L": (second, first, 5, 5), "l0": second}
    shapes |= {"V": (CLASSES, second, 4, 4), "v0": CLASSES}
    title = f"`lenet`, {first} and {second} filters"
    return network(title, "lenet", _lenet, shapes, 64, 4096, filters1=first, filters2=second)


_DENSE = {"w": (128, 784), "w0": 128, "v": (CLASSES, 128), "v0": CLASSES}
_SIGNAL = {"K": (24, 9), "V": (CLASSES, 24, 388)}
workload("float32-dense")(
    partial(network, "Net 784-128-10", "mlp", _dense, _DENSE, 128, 16_384, hidden=128)
)
workload("float32-lenet")(partial(lenet, 8, 16))
workload("float32-lenet-wide")(partial(lenet, 20, 50))
workload("float32-signal")(
    partial(
        network,
        "1-D convolution, 24 filters of 9, stride 2",
        "mlp",
        _signal,
        _SIGNAL,
        64,
        4096,
        discriminant=SIGNAL,
    )
)
