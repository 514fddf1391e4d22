"""The kernel that runs a rule on one mini-batch after another, on one thread or several."""

from collections.abc import Iterator
from contextlib import contextmanager

from prspec.compiler.ir.rule import K
from prspec.compiler.schedule import text
from prspec.compiler.schedule.kernel import Context
from prspec.compiler.schedule.rules import STEP_PARAMETERS


@contextmanager
def _stage(code: text.Code) -> Iterator[None]:
    with code.block("while claim_piece(board, member, mine)"):
        code.add("piece = mine[0]")
        yield


def mini_batch_steps(context: Context, sparse: bool) -> str:
    code, k = text.Code(), context.names(K.array)
    code.add(
        "board, gradients, results = team",
        "pieces, mine = len(gradients), nothing_claimed()",
        "updates, cost, reach = 0, 0.0, 0.0",
    )
    with code.block("for first in range(0, len(rows), batch_size)"):
        code.add("batch = rows[first : first + batch_size]")
        _write_gradients(context, code, sparse)
        code.add("far = largest_size(results[:, 1])")
        with code.block("if not far <= limit"):
            code.add(f"return first, {k}, updates, cost, far")
        code.add("reach = max(reach, far)")
        with code.block("for piece in range(pieces)"):
            mean = context.derivation.spec.reduce == "mean"
            code.add("cost += results[piece, 0]" + " * len(batch)" * mean)
        _write_step(context, code)
    code.add(f"return len(rows), {k}, updates, cost, reach")
    return text.function(
        "kernel",
        "steps" + "_sparse" * sparse,
        (*STEP_PARAMETERS, k, "seen", "limit", "batch_size", "team", "member"),
        "Run the rule on `rows`, a batch at a time, changing `weights` and `state` in place.\n\n"
        "Returns the rows taken, k, the steps that changed the weights, the sum of the losses\n"
        "met on the way, and the reach. It stops early if the reach passes `limit`.\n\n"
        "Several threads may call this at once, each as a `member`; the result is member 0's.\n"
        "For p pieces, `team` is zeros: 8p + 8 integers, p gradients, and p rows of 8 floats.",
        code.lines,
    )


def _write_gradients(context: Context, code: text.Code, sparse: bool) -> None:
    spec = context.derivation.spec
    code.comment("Each piece of the batch has a gradient of its own.")
    with _stage(code):
        code.add("start, stop = part_of(len(batch), piece, pieces)", "gradient = gradients[piece]")
        with code.block("for position in range(len(weights))"):
            code.add("gradient[position] = 0.0")
        per_row = "scale / len(batch)" if spec.reduce == "mean" else "scale"
        code.add(
            f"results[piece, 0], results[piece, 1] = loss_gradient{'_sparse' * sparse}(",
            "    X, target, sample_weight, batch[start:stop], weights, constants, sizes,",
            f"    {per_row}, np.bool_(True), gradient,  # a literal would compile it again",
            ")",
        )
        if "penalty" not in spec.formulas:
            return
        with code.block("if piece == 0"):
            share = "1.0"
            if spec.reduce == "sum":
                code.add("mass = 0.0")
                row = "row // (sizes[2] - 1)" if context.pairs else "row"
                with code.block("for row in batch"):
                    code.add(f"mass += sample_weight[{row}] if len(sample_weight) else 1.0")
                share = f"mass / constants[{len(spec.constants)}]"
            code.add(f"penalty_gradient(weights, constants, sizes, {share}, gradient)")


def _write_step(context: Context, code: text.Code) -> None:
    rule, k = context.derivation.rule, context.names(K.array)
    assert rule is not None
    if any(step.kind == "total" for step in rule.steps):
        code.comment("The rule sums over the weights, so the first piece has them all.")
        part = "0, len(weights) if piece == 0 else 0"
    else:
        code.comment("Each piece of the weights takes its step.")
        part = "part_of(len(weights), piece, pieces)"
    code.add(f"{k} += 1.0")
    with _stage(code):
        code.add(
            f"start, stop = {part}",
            "add_to_first_row(gradients, start, stop)",
            "results[piece, 2] = rule(",
            f"    weights, state, gradients[0], constants, sizes, {k}, seen, start, stop",
            ")",
        )
    code.add("updates += largest_size(results[:, 2]) > 0.0", "seen += 1.0")
