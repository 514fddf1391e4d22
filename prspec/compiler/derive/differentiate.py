"""Reverse and forward differentiation of a program. SymPy differentiates only scalar bodies."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import sympy as sp

from prspec.compiler.derive.cases import map_branches, times
from prspec.compiler.derive.logdomain import merge_exponentials
from prspec.compiler.ir.program import Builder, Program, Statement, dependents, needed_for
from prspec.compiler.ir.symbols import (
    Index,
    Read,
    Where,
    equal,
    has_computed,
    indices,
    reads,
    reindex,
)

#: The arrays to differentiate by, with an index for each axis.
Variables = Mapping[str, tuple[Index, ...]]


def gradient_name(variable: str) -> str:
    return f"∇{variable}"


def tangent_name(array: str) -> str:
    return f"~{array}"


def partial(body: sp.Expr, read: Read) -> sp.Expr:
    # A learned power of 0 stays 0, though the slope's formula has log(0) in it.
    bases = {p.base for p in body.atoms(sp.Pow) if p.exp.has(read) and not p.base.is_positive}
    guards = {sp.log(base): Where(equal(base, 0), 0, sp.log(base)) for base in bases}
    return merge_exponentials(body.diff(read)).xreplace(guards)


def reverse(program: Program, output: str, variables: Variables) -> Program:
    """Statements, to run after `program`, that give `∇v` for each variable `v`.

    They differentiate the sum of the output's elements. Nothing is inlined across a statement,
    which keeps the result linear in the program's length and yields the textbook's deltas.
    """
    program = needed_for(program, [output], given=variables)
    active = dependents(program, variables)
    axes = {statement.name: statement.indices for statement in program} | dict(variables)
    builder = Builder(f"∂{statement.name}" for statement in program)
    #: For each array, the terms of its adjoint, each with the indices to sum it over.
    terms: dict[str, list[tuple[sp.Expr, tuple[Index, ...]]]] = defaultdict(list)
    terms[output].append((sp.S.One, ()))

    for statement in reversed(program):
        if statement.reducer == "argmax" or not terms[statement.name]:
            continue
        name = f"∂{statement.name}"
        total = _collect(builder, name, statement.indices, terms[statement.name])
        adjoint = total.body if _is_trivial(total) else builder.add(total)
        for read in reads(statement.body):
            if read.array in active:
                term = times(adjoint, partial(statement.body, read))
                if term != 0:
                    loops = (*statement.indices, *statement.reduced)
                    terms[read.array].append(_transpose(term, loops, read, axes[read.array]))

    for variable, free in variables.items():
        builder.add(_collect(builder, gradient_name(variable), free, terms[variable]))
    return builder.statements


def _is_trivial(adjoint: Statement) -> bool:
    """Whether an adjoint is a number or a copy of another, and so deserves no name."""
    factor = adjoint.body.as_coeff_Mul()[1]
    is_copy = isinstance(factor, Read) and factor.array.startswith(("∂", "#"))
    is_part = "#" in adjoint.name and not factor.has(sp.Function, Where, sp.Add, sp.Pow)
    return not adjoint.reduced and (factor == 1 or (is_copy and factor == adjoint.body) or is_part)


def _transpose(
    term: sp.Expr, loops: tuple[Index, ...], read: Read, free: tuple[Index, ...]
) -> tuple[sp.Expr, tuple[Index, ...]]:
    """Restate a term of the adjoint of `read` for the element `free` of the same array."""
    renamed: dict[Index, Index] = {}
    fixed = []
    for subscript, index in zip(read.subscripts, free, strict=True):
        if subscript in loops and subscript not in renamed:
            renamed[subscript] = index
        else:
            fixed.append((index, subscript))
    summed: list[Index] = []
    for index in loops:
        if index not in renamed:
            renamed[index] = index.fresh([*free, *summed])
            summed.append(renamed[index])
    term = reindex(term, renamed)
    for index, subscript in fixed:
        term = Where(equal(index, reindex(subscript, renamed)), term, 0)
    return term, tuple(summed)


def _collect(
    builder: Builder,
    name: str,
    free: tuple[Index, ...],
    terms: list[tuple[sp.Expr, tuple[Index, ...]]],
) -> Statement:
    parts = []
    for term, summed in terms:
        if not summed:
            parts.append(term)
            continue
        factors = sp.Mul.make_args(term)
        inside = sp.Mul(*(factor for factor in factors if indices(factor) & set(summed)))
        outside = sp.Mul(*(factor for factor in factors if not indices(factor) & set(summed)))
        # A convolution stays whole, so that its sum can take in the samples too.
        if len(terms) == 1 and (outside == 1 or has_computed(inside)):
            return Statement(name, free, term, summed)
        parts.append(outside * builder.lift(name, "sum", free, inside, summed))
    return Statement(name, free, sp.Add(*parts))


def forward(program: Program, variables: Variables) -> Program:
    """Statements, to run after `program`, that give `~s` for each statement `s` that moves.

    `~s` is the derivative of `s` along the direction given by the inputs `~v`.
    """
    moving, tangents = set(variables), []
    for statement in program:
        if statement.reducer == "argmax":
            continue
        # Cases stay outermost, so that an inactive branch is never multiplied by anything.
        body = map_branches(statement.body, lambda branch: _along(branch, moving))
        if body != 0:
            moving.add(statement.name)
            tangents.append(replace(statement, name=tangent_name(statement.name), body=body))
    return tangents


def _along(body: sp.Expr, moving: set[str]) -> sp.Expr:
    return sp.Add(
        *(
            times(Read(tangent_name(read.array), *read.subscripts), partial(body, read))
            for read in reads(body)
            if read.array in moving
        )
    )
