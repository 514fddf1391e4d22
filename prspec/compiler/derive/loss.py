"""A spec's loss as a function of its scores, apart from any model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy as sp

from prspec.arrays import Floats
from prspec.compiler.derive.weighted import stable_program
from prspec.compiler.ir.lower import Lowering, lower
from prspec.compiler.ir.program import Program, inputs_of, needed_for
from prspec.compiler.ir.standalone import Argument, with_maxima_in_range
from prspec.compiler.ir.symbols import size_named, target_cases
from prspec.errors import SpecError
from prspec.language import Spec, WeightedSpec
from prspec.language.primal import with_weights
from prspec.language.sizes import CLASSES
from prspec.language.syntax import ROW, Call, Number, Size, unparse, walk


@dataclass(frozen=True)
class Loss:
    spec: WeightedSpec
    statements: Program
    arguments: list[Argument]
    #: Each size but the classes': an argument's axis, or a formula of constants and earlier sizes.
    sizes: Mapping[str, tuple[str, int] | sp.Expr]


def loss_of_scores(
    spec: Spec, constants: Mapping[str, float], arrays: Mapping[str, Floats]
) -> Loss:
    """`constants` and `arrays` are the defaults."""
    spec = with_weights(spec)
    if not isinstance(spec, WeightedSpec):
        raise _refusal(spec, "it has no loss of a score", "A fitted model exports as C or ONNX.")
    if spec.coupled or spec.grouped:
        reason = "its loss reads other rows" if spec.grouped else "its criterion is made of means"
        raise _refusal(spec, f"{reason}, so a row has no loss of its own", "Use `model.criterion`.")
    read = spec.needed_for("loss", given=["g"])
    if "g" not in read or read & {"x", "y", ROW}:
        advice = "State the loss by `g`, the target and columns."
        raise _refusal(spec, "its loss does not see a row through its scores alone", advice)
    formulas = [f for f in (*spec.discriminant, *spec.criterion) if f.name != "g"]
    formulas = [f for f in formulas if f.name in read or f.name == "loss"]
    program = stable_program(spec, lower(formulas, spec.learned | {"g"}), formulas)
    program = [s.with_body(s.body.xreplace(target_cases(s.body, spec.task))) for s in program]
    program = with_maxima_in_range(needed_for(program, ["loss"]))

    known = [Argument(name, "a constant", default=value) for name, value in constants.items()]
    for name, array in spec.arrays.items():
        body = array.formula.body
        default = arrays.get(name, float(body.value) if isinstance(body, Number) else None)
        known.append(Argument(name, "a constant", array.formula.shape, default=default))
    known += [
        Argument(c.name, f"a column ({c.domain})", (CLASSES,) * c.per_class, per_row=True)
        for c in spec.columns
    ]
    known += [
        Argument(f.name, f"the statistic {unparse(f.body)}", f.shape) for f in spec.statistics
    ]
    known += [Argument(w.name, "a weight, to be learned too", w.shape) for w in spec.weights]
    known += [Argument("n", "the number of training rows"), Argument("d", "the number of features")]

    wanted, sizes = inputs_of(program), dict[str, tuple[str, int] | sp.Expr]()
    used = {index.size for s in program for index in (*s.indices, *s.reduced)}
    used |= {name.strip("|") for name in wanted if name[0] == "|"}
    used |= {size for argument in known if argument.name in wanted for size in argument.sizes}
    while open_sizes := sorted(used - {CLASSES, *sizes}):
        size = open_sizes[0]
        sizes[size] = found = _size(spec, size, [a for a in known if a.name in wanted])
        for part in () if isinstance(found, tuple) else found.free_symbols:
            wanted.add(part.array)
            used |= {size_named(part) or CLASSES} - {"d"}
    order = sorted(sizes, key=spec.size_names.index)
    arguments = [argument for argument in known if argument.name in wanted]
    return Loss(spec, program, arguments, {size: sizes[size] for size in order})


def _size(spec: WeightedSpec, size: str, arguments: list[Argument]) -> tuple[str, int] | sp.Expr:
    for argument in arguments:
        if size in argument.sizes and (argument.default is None or np.ndim(argument.default)):
            return argument.name, argument.sizes.index(size)
    if formula := spec.sizes.get(size):
        operators = {part.function for part in walk(formula) if isinstance(part, Call)}
        leaves = (part for part in walk(formula) if not isinstance(part, Call | Number | Size))
        if operators <= {*"+-*/^"} and all(unparse(u) in (*spec.constants, "d") for u in leaves):
            return Lowering(()).expression(formula, {})
    advice = "Give that size as plain arithmetic on constants, or list an array that has it."
    raise _refusal(spec, "none of its arguments shows the size of an index", advice)


def _refusal(spec: Spec, reason: str, advice: str) -> SpecError:
    return SpecError(f"`{spec.name}` is not supported as array code: {reason}. {advice}")
