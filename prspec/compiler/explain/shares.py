"""Find the softmaxes and responsibilities in a criterion: the terms' shares of a sum."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import sympy as sp

from prspec.compiler.derive.cases import branches
from prspec.compiler.explain.tidy import is_complement, size, with_sigmoids
from prspec.compiler.ir import functions as f
from prspec.compiler.ir.program import Program, Statement, dependents, inline
from prspec.compiler.ir.symbols import (
    LABEL,
    Index,
    Read,
    Where,
    arrays,
    equal,
    indices,
    reads,
    reindex,
)

#: Ends the name of a share that the author has not named.
SHARE = "#share"
Definitions = Mapping[str, Statement]


def with_shares(program: Program, learned: Collection[str]) -> Program:
    """With a statement u[j]/Σ u for each sum of exponentials that divides or is under a log."""
    for rewrite in (_completed, _with_mixtures):
        program = list(rewrite(program, dependents(program, learned)))
    moving, known = dependents(program, learned), {s.name: s for s in program}
    named = {whole.array for s in program if (whole := whole_of(s, known))}
    parts = [part for s in program for part in s.body.atoms(sp.log, sp.Pow)]
    below = {u.base for u in parts if u.is_Pow and u.exp.is_negative}
    below |= {factor for u in parts if not u.is_Pow for factor in sp.Mul.make_args(u.args[0])}
    wanted, result = {u.array for u in below if isinstance(u, Read)} - named, []
    for statement in program:
        result.append(statement)
        is_sum = len(statement.reduced) == 1 and statement.reducer == "sum"
        if is_sum and statement.name in wanted and are_exponential([statement.body], known, moving):
            own = (*statement.indices, *statement.reduced)
            result.append(Statement(statement.name + SHARE, own, statement.body / statement.target))
        elif "#mixture" in statement.name and statement.name not in named:
            first = min(sp.ordered(statement.body.args), key=size)
            result.append(Statement(statement.name + SHARE, (), first / statement.target))
    return result


def whole_of(share: Statement, definitions: Definitions) -> Read | None:
    """The sum of which this formula, over its last index if any, is a term's share."""
    if share.reduced:
        return None
    divisors = (1 / factor for factor in sp.Mul.make_args(share.body) if factor.is_Pow)
    for whole in (divisor for divisor in divisors if isinstance(divisor, Read)):
        total = definitions.get(whole.array)
        if total and "#mixture" in total.name and not share.indices:
            if share.body * whole in total.body.args:
                return whole
        elif (
            total
            and total.reducer == "sum"
            and share.indices
            and whole.subscripts == share.indices[:-1]
        ):
            own = (*total.indices, *total.reduced)
            fits = [index.size for index in own] == [index.size for index in share.indices]
            if fits and share.at(own) * total.target == total.body:
                return whole
    return None


def are_exponential(terms: Iterable[sp.Expr], definitions: Definitions, moving: set[str]) -> bool:
    """Whether they have a moving exponential, and no moving factor that can be 0."""
    factors = [kind for term in terms for kind in _moving_factors(term, definitions, moving)]
    return sp.exp in factors and set(factors) <= {sp.exp, f.Sigmoid}


def _moving_factors(term: sp.Expr, definitions: Definitions, moving: set[str]) -> Iterator[type]:
    """Their kinds, looking through formulas. A divisor is never 0, and so does not count."""
    for factor in sp.Mul.make_args(with_sigmoids(term)):
        name = 1 - factor if is_complement(factor) else factor
        formula = definitions.get(name.array) if isinstance(name, Read) else None
        if not arrays(factor) & moving or (factor.is_Pow and factor.exp.is_negative):
            continue
        if formula and not formula.reduced and name == factor:
            yield from _moving_factors(formula.body, definitions, moving)
        else:
            is_sigmoid = isinstance(with_sigmoids(formula.body) if formula else name, f.Sigmoid)
            yield f.Sigmoid if is_sigmoid else type(factor)


def _with_mixtures(program: Program, moving: set[str]) -> Iterator[Statement]:
    """With a statement for each sum of two moving densities that is under a log."""
    known = {statement.name: statement for statement in program}
    logs = (log.args[0] for s in program for log in s.body.atoms(sp.log))
    pending = {u for log in logs for case in branches(log) for u in sp.Mul.make_args(case)}
    pending = {
        total
        for total in pending
        if total.is_Add and len(total.args) == 2 and not indices(total)
        if all(arrays(term) & moving for term in total.args)
        if are_exponential(total.args, known, moving)
    }
    names: dict[sp.Expr, sp.Expr] = {}
    for statement in program:
        for total in sp.ordered(statement.body.atoms(sp.Add) & pending - names.keys()):
            names[total] = Read(f"#mixture{len(names)}")
            yield Statement(names[total].array, (), total)
        yield statement.with_body(statement.body.xreplace(names))


def _completed(program: Program, moving: set[str]) -> Iterator[Statement]:
    """u·exp(a) + Σ_{j ≠ label} v_j·exp(b_j) as one sum over all the classes."""
    known = {statement.name: statement for statement in program}
    plain = {name: s for name, s in known.items() if not s.reduced and isinstance(s.body, sp.exp)}
    wholes: dict[sp.Expr, sp.Expr] = {}
    for statement in program:
        for total in sp.ordered(statement.body.atoms(sp.Add) - wholes.keys()):
            for rest in (u for u in total.args if isinstance(u, Read) and not u.subscripts):
                own, others = inline(total - rest, plain), known.get(rest.array)
                if not (others and others.reduced and isinstance(others.body, Where)):
                    continue
                (index, *_), (test, term, zero) = others.reduced, others.body.args
                is_rest = zero == 0 and test in (~equal(index, LABEL), ~equal(LABEL, index))
                (weight, first), (weights, score) = map(_weight_and_exponent, (own, term))
                if (
                    is_rest
                    and score != 0
                    and not (indices(own) or arrays(weight, weights) & moving)
                ):
                    shift, score = _scores(first, score, index, moving)
                    if reindex(weights, {index: LABEL}) != weight:
                        weights = Where(equal(index, LABEL), weight, weights)
                    name = f"{others.name}#all{len(wholes)}"
                    yield replace(others, name=name, body=weights * sp.exp(score))
                    wholes[total] = sp.exp(shift) * Read(name)
        yield statement.with_body(statement.body.xreplace(wholes))


def _weight_and_exponent(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    powers = [factor for factor in sp.Mul.make_args(term) if isinstance(factor, sp.exp)]
    rest = (factor for factor in sp.Mul.make_args(term) if factor not in powers)
    return sp.Mul(*rest), sp.Add(*(power.args[0] for power in powers))


def _scores(
    own: sp.Expr, other: sp.Expr, index: Index, moving: set[str]
) -> tuple[sp.Expr, sp.Expr]:
    """What all the classes' exponents have in common, and the rest."""
    shift = sp.Add(*(term for term in sp.Add.make_args(other) if index not in indices(term)))
    first = own - shift
    at_index = {
        read: Read(read.array, *(index if s == LABEL else s for s in read.subscripts))
        for read in first.atoms(Read)
    }
    first, rest = first.xreplace(at_index), other - shift
    if LABEL in reads(rest) and not rest.is_polynomial():  # it may have no value at the label
        return shift, Where(equal(index, LABEL), first, rest)
    return shift, _blend(first, rest, index, moving)


def _blend(own: sp.Expr, other: sp.Expr, index: Index, moving: set[str]) -> sp.Expr:
    """`own` at the label and `other` elsewhere. A margin is written with t, as in g − m·t."""
    common = sp.Mul(*(set(sp.Mul.make_args(own)) & set(sp.Mul.make_args(other))))
    if common != 1 and own != other:
        return common * _blend(own / common, other / common, index, moving)
    if not arrays(margin := sp.expand_mul(own - other)) & moving:
        return other + margin * Read("t", index)
    if own.is_Function and own.func == other.func and len(own.args) == 1:
        return own.func(_blend(own.args[0], other.args[0], index, moving))
    return Where(equal(index, LABEL), own, other)
