"""The module for a spec with nearest neighbours."""

from prspec.compiler.derive.neighbours import log_vote, ranks_as_euclidean
from prspec.compiler.explain import equation
from prspec.compiler.ir.program import Statement, inputs_of
from prspec.compiler.schedule import text
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.names import Names
from prspec.compiler.schedule.pairwise import pair_function, pair_names, unpacked_constants
from prspec.language.neighbours import NeighbourSpec, WindowSpec
from prspec.language.syntax import unparse


def generate(spec: NeighbourSpec) -> str:
    names = pair_names(spec, [spec.pair], ["log_votes", "distances", "place", "EUCLIDEAN_ORDER"])
    source, form = pair_function(spec, spec.pair, names)
    tables = {"PAIRWISE": {spec.pair.function: form}, "EUCLIDEAN_ORDER": ranks_as_euclidean(spec)}
    lines = [
        f"    neighbours = {unparse(spec.neighbours)}",
        f"    vote = {unparse(spec.vote.body)}",
        "",
        "EUCLIDEAN_ORDER says whether the distance is proved to rank samples as ‖x − u‖ does.",
    ]
    return text.module(spec, header(spec, lines), tables, [source, _log_votes(spec, names)])


def header(spec: NeighbourSpec | WindowSpec, more: list[str]) -> list[str]:
    constants = [f"{name} (default {value:g})" for name, value in spec.constants.items()]
    return [
        *(f"    {unparse(formula.head)} = {unparse(formula.body)}" for formula in spec.formulas),
        *more,
        f"`constants` holds {', '.join([*constants, 'n', 'd'])}.",
    ]


def _log_votes(spec: NeighbourSpec, names: Names) -> str:
    def comment(statement: Statement) -> str:
        return equation(
            statement, {n: names(n) for n in (statement.name, *statement.inputs) if "#" in n}
        )

    program, body = log_vote(spec), Loops(names, comment)
    with body.code.block("for place in range(len(distances))"):
        if "distance" in inputs_of(program):
            body.code.add(f"{names('distance')} = distances[place]")
        body.compute(program)
        body.code.add(f"out[place] = {body.print(program[-1].target)}")
    lines = [*unpacked_constants(spec, names, inputs_of(program)), *body.code.lines]
    doc = "The logarithm of the vote of a neighbour at each of these distances."
    return text.function("kernel", "log_votes", ["distances", "constants", "out"], doc, lines)
