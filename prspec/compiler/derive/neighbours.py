"""What is derived from a spec with nearest neighbours."""

import sympy as sp

from prspec.compiler.derive.pairwise import SQUARED, derive_pair
from prspec.compiler.derive.stable import stabilise
from prspec.compiler.ir.lower import lower
from prspec.compiler.ir.program import Program, needed_for, written_out
from prspec.compiler.ir.symbols import Where, reads
from prspec.language.neighbours import NeighbourSpec
from prspec.language.syntax import Formula, call

_MOST_OPERATIONS = 40


def log_vote(spec: NeighbourSpec) -> Program:
    """In logarithms, a vote such as exp(−distance) still counts far from all samples."""
    formulas = spec.vote, Formula("log#vote", (), call("log", spec.vote.head))
    program = stabilise(lower(formulas, ()), ["vote", "log"])
    return needed_for(program, ["log#vote"])


def ranks_as_euclidean(spec: NeighbourSpec) -> bool:
    """Whether the distance provably rises with ‖x − u‖ and depends on nothing else of x and u."""
    derived = derive_pair(spec.pair)
    if derived.products != (SQUARED,):
        return False
    body = written_out(derived.statements, _MOST_OPERATIONS)
    if body is None or body.has(Where):
        return False
    # Constants may have either sign. One that is 0 could only turn an order into a tie.
    symbols = {read: sp.Dummy(real=True, nonzero=True) for read in reads(body)}
    symbols |= {read: sp.Dummy(positive=True) for read in symbols if read.array in ("d", "n")}
    symbols[SQUARED] = squared = sp.Dummy(positive=True)
    return bool(body.xreplace(symbols).diff(squared).is_positive)
