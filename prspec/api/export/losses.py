"""A spec's loss as array code, and its trial in each library."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from prspec.api.export.models import title_of
from prspec.arrays import Floats
from prspec.compiler import stages
from prspec.errors import DataError, ValidationError
from prspec.kernels.constants import given_arrays
from prspec.kernels.shapes import stated_sizes
from prspec.language import Spec
from prspec.language.sizes import CLASSES, FEATURES, TERMS
from prspec.verify.array_code import LARGEST, check_loss
from prspec.verify.compare import Mismatch

if TYPE_CHECKING:
    from prspec.compiler.derive.loss import Loss

LossFunction = Callable[..., Any]


def _numpy(loss: LossFunction, g: Floats, y: Floats) -> tuple[Floats, None]:
    return loss(g, y), None


def _jax(loss: LossFunction, g: Floats, y: Floats) -> tuple[Floats, Floats]:
    jax = importlib.import_module("jax")

    def both(scores: Any) -> Any:
        values, back = jax.vjp(lambda u: loss(u, y), scores)
        return values, back(jax.numpy.ones_like(values))[0]

    home = jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
    with home.enable_x64(True):
        values, slopes = jax.jit(both)(g)
    return np.asarray(values), np.asarray(slopes)


def _torch(loss: LossFunction, g: Floats, y: Floats) -> tuple[Floats, Floats]:
    torch = importlib.import_module("torch")
    with torch.enable_grad():
        values = loss(scores := torch.tensor(g, requires_grad=True), y)
        (values.sum() + 0 * scores.sum()).backward()  # a flat loss has no graph
    return values.detach().cpu().numpy(), scores.grad.cpu().numpy()


#: By the name of the module.
_LIBRARIES = {"numpy": ("NumPy", _numpy), "jax": ("JAX", _jax), "torch": ("PyTorch", _torch)}


def array_code(
    spec: Spec, constants: Mapping[str, object] | None, libraries: Sequence[str] = (*_LIBRARIES,)
) -> tuple[str, LossFunction, str]:
    """The file's text, its function, and a sentence on how that was checked."""
    values = spec.constants_with(constants)
    text, loss, names = stages.as_array_code(
        spec, title_of(spec), values, given_arrays(spec, constants)
    )
    namespace: dict[str, Any] = {}
    exec(compile(text, f"<the loss of {spec.module_name}>", "exec"), namespace)
    function = namespace["loss"]
    present = [_LIBRARIES[name] for name in libraries if importlib.util.find_spec(name)]
    try:
        sizes, arguments = _made_up(loss, values)
    except DataError as error:
        return text, function, f"Not checked, since no sizes were found to try it at: {error}."
    keywords = {name: arguments[a.name] for name, a in zip(names, loss.arguments, strict=True)}
    columns = [name for name, a in zip(names, loss.arguments, strict=True) if a.per_row]

    def with_arguments(g: Any, y: Floats) -> Any:
        repeated = {name: np.array([keywords[name]] * len(y)) for name in columns}
        return function(g, y, **keywords | repeated)

    try:
        runners = [partial(run, with_arguments) for _, run in present]
        limit = check_loss(loss.spec, sizes, arguments, runners)
    except Mismatch as mismatch:
        raise ValidationError(
            f"the array code of `{spec.name}` is wrong in its {mismatch}"
        ) from None
    return text, function, _verdict([name for name, _ in present], limit)


def _made_up(
    loss: "Loss", constants: Mapping[str, float]
) -> tuple[dict[str, int], dict[str, Floats]]:
    """Sizes, and a value for everything that the formulas read but the scores and the target."""
    spec, rng = loss.spec, np.random.default_rng(0)
    sizes = {FEATURES: 4, TERMS: 5, CLASSES: max(3, spec.least_sizes.get(CLASSES, (0, ""))[0])}
    listed = {a.name: a.default for a in loss.arguments if isinstance(a.default, np.ndarray)}
    for argument in (a for a in loss.arguments if a.name in listed):
        sizes |= zip(argument.sizes, listed[argument.name].shape, strict=False)
    if loss.sizes.keys() - sizes.keys():
        sizes = stated_sizes(spec, spec.sizes, {**constants, **listed, "d": sizes[FEATURES]}, sizes)
    flags = {column.name for column in spec.columns if column.domain == "flag"}
    # The stable form may have dropped a name that the formulas mention.
    shapes = {f.name: f.shape for f in (*spec.fixed, *spec.weights) if {*f.shape} <= sizes.keys()}
    shapes |= {column.name: (CLASSES,) * column.per_class for column in spec.columns}
    values = {
        name: np.array(v, float) for name, v in {**constants, "n": 20, "d": sizes[FEATURES]}.items()
    }
    for name, shape in shapes.items():
        drawn = rng.uniform(0.1, 0.9, [sizes[size] for size in shape])
        values[name] = np.ones(drawn.shape) if name in flags else np.sort(drawn) if shape else drawn
    for argument in loss.arguments:
        if argument.default is not None:
            values[argument.name] = argument.default + 0 * values[argument.name]
    return sizes, values


def _verdict(libraries: Sequence[str], limit: float | None) -> str:
    if limit is None:
        return "Not checked: the formulas have no value at any of the points that were tried."
    slopes = " and ".join(libraries[1:])
    checked = f"the values in NumPy{f', and the values and gradients in {slopes},' * bool(slopes)}"
    sentence = f"Checked {checked} against the formulas, at scores up to ±{limit:g}."
    sentence += " Beyond that they lose their digits." * (limit < LARGEST)
    return sentence + " The gradients are not checked: that needs JAX or PyTorch." * (not slopes)
