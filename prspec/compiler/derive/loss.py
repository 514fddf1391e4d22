"""A spec's loss as a function of its scores, apart from any model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy as sp

from prspec.arrays import Floats
from prspec.compiler.derive.weighted import stable_program
from prspec.compiler.ir.lower import Lowering, lower
from prspec.compiler.ir.program import Program, Statement, dependents, inputs_of, needed_for
from prspec.compiler.ir.standalone import Argument, with_maxima_in_range
from prspec.compiler.ir.symbols import Read, Where, indices, size_named, target_cases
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

    moving = ["g", *(w.name for w in spec.weights), *(column.name for column in spec.columns)]
    program = _guarded(program, dependents(program, moving))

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


def _guarded(program: Program, moving: set[str]) -> Program:
    """A statement that only a branch reads goes under that branch's condition.

    Elsewhere it may have no slope, and the adjoint 0 times that would be NaN.
    """
    needs: dict[str, set[sp.Basic]] = {"loss": set()}
    by_name = {statement.name: statement for statement in program}

    def visit(node: sp.Basic, tests: set[sp.Basic]) -> None:
        if isinstance(node, Read):
            if read := by_name.get(node.array):
                own = {*read.indices} if node == read.target else set()
                usable = {test for test in tests if indices(test) <= own}
                needs[read.name] = needs.get(read.name, usable) & usable
            for subscript in node.subscripts:
                visit(subscript, tests)
        elif isinstance(node, Where):
            test = node.args[0]
            for part, more in zip(node.args, ((), [test], [~test]), strict=True):
                visit(part, {*tests, *more})
        else:
            for part in node.args:
                visit(part, tests)

    for statement in reversed(program):
        visit(statement.body, needs[statement.name])
    ordered: dict[str, Statement] = {}

    def place(statement: Statement) -> None:  # a condition may read what came later
        if statement.name in moving and statement.reducer == "sum":
            statement = statement.with_body(
                Where(sp.And(*needs[statement.name]), statement.body, 0)
            )
        for other in program:
            if other.name in statement.inputs and other.name not in ordered:
                place(other)
        ordered[statement.name] = statement

    for statement in program:
        place(statement)
    return [*ordered.values()]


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
