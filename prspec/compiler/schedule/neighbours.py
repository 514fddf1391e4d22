"""The modules for a spec with nearest neighbours, and for one with Parzen windows."""

from collections.abc import Callable
from functools import partial

from prspec.compiler.derive.neighbours import log_vote, ranks_as_euclidean
from prspec.compiler.derive.pairwise import SQUARED, derive_pair
from prspec.compiler.ir.tree import Definition, Function, Module, Reference, Variable, call, size
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.pairwise import pair_function, pair_table
from prspec.language.neighbours import NeighbourSpec, WindowSpec
from prspec.language.syntax import unparse


def neighbour_module(spec: NeighbourSpec) -> Module:
    functions: dict[str, Callable[[], Function]] = {
        spec.pair.function: partial(pair_function, spec, spec.pair),
        "log_votes": partial(_log_votes, spec),
    }
    tables: dict[str, Callable[[], object]] = {
        "PAIRWISE": partial(pair_table, spec.pair),
        "EUCLIDEAN_ORDER": partial(ranks_as_euclidean, spec),
    }
    lines = f"neighbours = {unparse(spec.neighbours)}", f"vote = {unparse(spec.vote.body)}"
    return Module(partial(_header, spec, *lines), functions, tables)


def window_module(spec: WindowSpec) -> Module:
    doc = "Adds each row's weighted windows to its running sum."
    functions: dict[str, Callable[[], Function | Definition | None]] = {
        spec.pair.function: partial(pair_function, spec, spec.pair),
        "add_windows": partial(Definition, "add_windows", doc, Reference("add_exponentials")),
        "add_radial_windows": partial(_radial_windows, spec),
    }
    estimate = "p(x | class) = the mean of the window over the class's samples u"
    tables = {"PAIRWISE": partial(pair_table, spec.pair)}
    return Module(partial(_header, spec, estimate), functions, tables)


def _header(spec: NeighbourSpec | WindowSpec, *more: str) -> list[str]:
    formulas = (f"{unparse(formula.head)} = {unparse(formula.body)}" for formula in spec.formulas)
    return [*(f"    {line}" for line in (*formulas, *more)), ""]


def _radial_windows(spec: WindowSpec) -> Definition | None:
    if [*derive_pair(spec.pair).products] != [SQUARED]:
        return None
    sums = call("radial_window_sums", Reference(spec.pair.function))
    return Definition("add_radial_windows", "The same for all pairs, a block at a time.", sums)


class _Votes(Loops):
    given = ("n", "d")


def _log_votes(spec: NeighbourSpec) -> Function:
    program, body = log_vote(spec), _Votes(spec, [formula.name for formula in spec.formulas])
    distances, out = Variable("distances", rank=1), Variable("out", rank=1)
    with body.code.loop(v.position, size(distances)):
        body.code.let(body.variable("distance"), distances[v.position])
        body.compute(program)
        body.code.assign(out[v.position], body.lower(program[-1].target))
    doc = "The logarithm of the vote of a neighbour at each of these distances."
    return body.function("log_votes", (distances, v.constants, out), doc)
