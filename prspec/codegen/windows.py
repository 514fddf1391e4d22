"""The module for a spec with Parzen windows."""

from prspec.codegen import text
from prspec.codegen.neighbours import header
from prspec.codegen.pairwise import pair_function, pair_names
from prspec.spec.neighbours import WindowSpec

_ADD_WINDOWS = """\
for row in range(len(logs)):
    leader = -0x7FFFFFFFFFFFFFFF
    for column in range(logs.shape[1]):
        leader = max(leader, ordered(to_bits(logs[row, column] + log_weights[column])))
    top = max(tops[row], from_bits(ordered(leader)))
    shift = top if top > -math.inf else 0.0

    # Σ weight·window = exp(top)·Σ exp(log_window + log_weight − top)
    total = 0.0
    for column in range(logs.shape[1]):
        total += exp(logs[row, column] + log_weights[column] - shift)
    totals[row] = totals[row] * exp(tops[row] - shift) + total
    tops[row] = top"""
_ORDERED = "return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)"


def generate(spec: WindowSpec) -> str:
    source, form = pair_function(
        spec, spec.pair, pair_names(spec, [spec.pair], ["add_windows", "ordered"])
    )
    adding = text.function(
        "kernel",
        "add_windows",
        ["logs", "log_weights", "tops", "totals"],
        "Add each row's weighted windows to its running sum, which is exp(top)·total.",
        _ADD_WINDOWS.splitlines(),
    )
    doc = "A float's bits as an integer of the same order, and back: its maximum vectorises."
    ordered = text.function("inline", "ordered", ["bits"], doc, [_ORDERED])
    lines = header(
        spec, ["    p(x | class) = the mean of the window over the class's samples u", ""]
    )
    tables = {"PAIRWISE": {spec.pair.function: form}}
    return text.module(spec, lines, tables, [source, adding, ordered])
