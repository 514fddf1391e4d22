"""Programs that need nothing of prspec: what exports are printed from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import sympy as sp

from prspec.arrays import Floats, Vector
from prspec.compiler.ir.program import Program, Statement, dependents
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, equal, size_read
from prspec.compiler.ir.tree import Body, Variable

Output = Literal["scores", "predict", "probabilities"]


@dataclass(frozen=True)
class Field:
    """A part of the row that a model takes."""

    name: str
    #: None for a single value.
    width: int | None = None
    #: If it is text, the number that stands for each known value. Any other has −1.
    codes: Mapping[str, int] | None = None


@dataclass(frozen=True)
class Predictor:
    """A fitted model, as statements for one row."""

    title: str
    #: The name of the vector that holds the fields, one after another.
    row: str
    fields: Sequence[Field]
    statements: Program
    stored: Mapping[str, Vector]
    sizes: Mapping[str, int]
    outputs: Mapping[Output, Statement]
    #: What `predict` counts from 0. None if it gives values, or flags for several labels.
    labels: Vector | None
    regression: bool


@dataclass(frozen=True)
class Loops:
    """A predictor's statements as one body, which fills `out` with the output `wanted`."""

    row: Variable
    body: Body
    stored: Mapping[Variable, Vector]
    sizes: Mapping[Variable, int]
    temporary: Mapping[Variable, Sequence[Variable]]


OUT, WANTED = Variable("out", rank=1), Variable("wanted", "integer")


@dataclass(frozen=True)
class Argument:
    """Something that a loss reads, besides the scores and the target."""

    name: str
    meaning: str
    sizes: tuple[str, ...] = ()
    per_row: bool = False
    default: float | Floats | None = None


def stacked(program: Program, index: Index, inputs: Collection[str], suffix: str = "") -> Program:
    """The program for each element of a new first axis of `inputs`.

    With a `suffix`, only what depends on them, all under new names.
    """
    varying = dependents(program, inputs)
    index = index.fresh([i for s in program for i in (*s.indices, *s.reduced)])

    def extended(expression: sp.Basic) -> sp.Basic:
        return expression.xreplace({read: of_read(read) for read in expression.atoms(Read)})

    def of_read(read: Read) -> Read:
        subscripts = map(extended, read.subscripts)
        if read.array in varying:
            return Read(read.array + suffix, index, *subscripts)
        return Read(read.array, *subscripts)

    return [
        Statement(s.name + suffix, (index, *s.indices), extended(s.body), s.reduced, s.reducer)
        if s.name in varying
        else s
        for s in program
        if s.name in varying or not suffix
    ]


def with_maxima_in_range(program: Program) -> Program:
    """If no term is above −∞, the largest has the place −1, and must have the first's value."""
    tops = {s.name for s in program if s.reducer == "argmax"}

    def held(statement: Statement) -> Statement:
        match statement.body:
            case Where(args=(sp.Eq(args=(Index() as index, Read() as top)), term, sp.S.Zero)):
                if index in statement.reduced and top.array in tops:
                    place = Clip(top, size_read(index.size))
                    return statement.with_body(Where(equal(index, place), term, 0))
        return statement

    return [*map(held, program)]
