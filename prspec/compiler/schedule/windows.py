"""The module for a spec with Parzen windows."""

from prspec.compiler.schedule import text
from prspec.compiler.schedule.neighbours import header
from prspec.compiler.schedule.pairwise import pair_function, pair_names
from prspec.language.neighbours import WindowSpec

_ADD_WINDOWS = """\
logs, log_weights = borrowed(logs), borrowed(log_weights)
for row in range(len(logs)):
    # Σ weight·window = exp(top)·Σ exp(log_window + log_weight − top)
    top = tops[row]
    total = sum_of_exponentials(logs[row], log_weights, top) if top > -math.inf else math.inf
    if not total < 1e100:
        top = max(top, largest_sum(logs[row], log_weights))
        shift = top if top > -math.inf else 0.0
        total = sum_of_exponentials(logs[row], log_weights, shift)
        totals[row], tops[row] = totals[row] * exp(tops[row] - shift), top
    totals[row] += total"""

_ADD_RADIAL_WINDOWS = """\
(X, X_centred, x_squares), (U, U_centred, u_squares) = queries, samples
memory = np.empty(128 * 256 + 8)
space = memory[-(np.int64(memory.ctypes.data) // 8) % 8 :]  # from the start of a cache line
for left in range(0, len(U), 256):
    across = slice(left, min(left + 256, len(U)))
    for top in range(0, len(X), 128):
        down = slice(top, min(top + 128, len(X)))
        height, width = down.stop - top, across.stop - left
        block, squares = space[: height * width].reshape(height, width), u_squares[across]

        # ‖x − u‖² = x·x + u·u − 2x·u, or the plain sum where that would lose four digits
        shape = height, width, X.shape[1]
        matrix_product(block, 0.0, -2.0, X_centred[down], U_centred[across], (False, True), shape)
        for row in range(height):
            x_square, cancels = x_squares[top + row], False
            for column in range(width):
                size = x_square + squares[column]
                block[row, column] += size
                cancels |= not block[row, column] > 1e-4 * size
            for column in range(width if cancels else 0):
                if not block[row, column] > 1e-4 * (x_square + squares[column]):
                    total = 0.0
                    for i in range(X.shape[1]):
                        total += (X[top + row, i] - U[left + column, i]) ** 2
                    block[row, column] = total

        log_window_block(block, block, x_squares[down], squares, constants)
        add_windows(block, log_weights[across], tops[down], totals[down])"""


def generate(spec: WindowSpec) -> str:
    source, form = pair_function(spec, spec.pair, pair_names(spec, [spec.pair]))
    sums = ["tops", "totals"]
    doc = "Add each row's weighted windows to its running sum, which is exp(top)·total."
    parameters, body = ["logs", "log_weights", *sums], _ADD_WINDOWS.splitlines()
    functions = [source, text.function("kernel", "add_windows", parameters, doc, body)]
    if form["products"] == ["squared_distance"]:
        doc = (
            "`add_windows` for all pairs, in blocks that stay in the cache.\n\n"
            "Each side is its rows, the same less a common centre, and the squares of those."
        )
        parameters = ["queries", "samples", "log_weights", "constants", *sums]
        body = _ADD_RADIAL_WINDOWS.splitlines()
        functions.append(text.function("kernel", "add_radial_windows", parameters, doc, body))
    estimate = "    p(x | class) = the mean of the window over the class's samples u"
    tables = {"PAIRWISE": {spec.pair.function: form}}
    return text.module(spec, header(spec, [estimate, ""]), tables, functions)
