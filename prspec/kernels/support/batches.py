"""The loop over mini-batches. A team shares its stages, which are too short to meet in Python.

Member 0 opens each stage once the last is done. Any member may claim any piece of it, so member 0
never waits for a thread that has not started. The board has a cache line for each piece, with the
last stage in which it was claimed and done, and one for the open stage. To open a stage that
never comes dismisses the team.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from prspec.kernels.support.jit import inline, kernel, primitives
from prspec.kernels.support.machine import (
    borrowed,
    call_at,
    entry_point,
    from_bits,
    magnitude,
    types_of,
)

observe, advance, give_way = primitives.observe, primitives.advance, primitives.give_way


@inline
def nothing_claimed() -> Any:
    mine = np.empty(2, np.int64)
    mine[0], mine[1] = -1, 0
    return mine


@kernel
def claim_piece(board: Any, member: int, mine: Any) -> bool:
    """Report the piece in hand and claim another. False ends the stage.

    `mine` holds this member's piece, or -1 between stages, and the number of its stage.
    """
    opened, pieces, spins = len(board) - 8, len(board) // 8 - 1, 0
    done, mine[0] = mine[0], -1
    mine[1] += done < 0
    stage = mine[1]
    if done >= 0:
        advance(board, 8 * done + 1, stage)
    elif member == 0:
        advance(board, opened, stage)
    while observe(board, opened) < stage:
        spins = give_way(spins)
    # Each member starts with the piece that it had before, which is still in its cache.
    for turn in range(pieces if observe(board, opened) == stage else 0):
        piece = (member + turn) % pieces
        if observe(board, 8 * piece) < stage and advance(board, 8 * piece, stage) < stage:
            mine[0] = piece
            return True
    for piece in range(pieces if member == 0 else 0):
        while observe(board, 8 * piece + 1) < stage == observe(board, opened):
            spins = give_way(spins)
    return False


@inline
def part_of(count: int, piece: int, pieces: int) -> Any:
    return count * piece // pieces, count * (piece + 1) // pieces


@inline
def largest_size(values: Any) -> Any:
    """NaN if any is."""
    largest = 0
    for place in range(len(values)):
        largest = max(largest, magnitude(values[place]))
    return from_bits(largest)


@inline
def add_to_first_row(array: Any, start: int, stop: int) -> None:
    for row in range(1, len(array)):
        total, other = array[0, start:stop], array[row, start:stop]
        for place in range(len(total)):
            total[place] += other[place]


@inline
def total_weight(sample_weight: Any, batch: Any, rivals: int) -> float:
    if len(sample_weight) == 0:
        return float(len(batch))
    total = 0.0
    for row in batch:
        total += sample_weight[row // rivals]
    return total


@kernel
def no_penalty(weights: Any, constants: Any, sizes: Any, share: float, gradient: Any) -> float:
    return 0.0


def mini_batch_steps(
    loss_gradient: Any,
    penalty_gradient: Any,
    rule: Any,
    mean: bool,
    pairs: bool,
    whole: bool,
    n_at: int,
) -> Callable[..., Any]:
    """The kernel `steps` of a spec with mini-batches.

    `mean`: J is a mean of losses. `pairs`: each row is a sample for each rival class, as in
    Kesler's construction. `whole`: the rule sums over the weights, so one piece has them all.
    `n_at`: the place of n among the constants.
    """
    entries: dict[tuple[Any, ...], tuple[Any, Any, Any]] = {}

    def steps(data: Any, weights: Any, state: Any, *rest: Any) -> Any:
        fixed = rest[:2]
        key = types_of(*data, weights, state, *fixed)
        if key not in entries:
            gradient = np.empty(1, weights.dtype)
            entries[key] = (
                entry_point(loss_gradient, (0.0, 0.0), *data, weights, *fixed, 0.0, True, gradient),
                entry_point(penalty_gradient, 0.0, weights, *fixed, 0.0, gradient),
                entry_point(rule, True, weights, state, gradient, *fixed, 0.0, 0.0, 0, 0),
            )
        return run_batches(*entries[key], (mean, pairs, whole, n_at), data, weights, state, *rest)

    return steps


@kernel
def run_batches(
    loss_gradient: Any,
    penalty_gradient: Any,
    rule: Any,
    form: Any,
    data: Any,
    weights: Any,
    state: Any,
    constants: Any,
    sizes: Any,
    controls: Any,
    team: Any,
    member: int,
) -> Any:
    mean, pairs, whole, n_at = form
    # Threads that count references to the same arrays would fight over the counts.
    X, target, sample_weight, rows = (
        data[0],
        borrowed(data[1]),
        borrowed(data[2]),
        borrowed(data[3]),
    )
    weights, state = borrowed(weights), borrowed(state)
    constants, sizes = borrowed(constants), borrowed(sizes)
    board, gradients, results = borrowed(team[0]), borrowed(team[1]), borrowed(team[2])
    scale, k, seen = float(controls[0]), float(controls[1]), float(controls[2])
    limit, batch_size = controls[3], controls[4]
    pieces, mine, rivals = len(gradients), nothing_claimed(), sizes[2] - 1 if pairs else 1
    updates, cost, largest = 0, 0.0, 0.0
    for first in range(0, len(rows), batch_size):
        batch = rows[first : first + batch_size]

        # Each piece of the batch has a gradient of its own.
        while claim_piece(board, member, mine):
            piece = mine[0]
            start, stop = part_of(len(batch), piece, pieces)
            gradient, factor = gradients[piece], scale / len(batch) if mean else scale
            for position in range(len(weights)):
                gradient[position] = 0.0
            some = X, target, sample_weight, batch[start:stop]
            results[piece, 0], results[piece, 1] = call_at(
                loss_gradient,
                (0.0, 0.0),
                (*some, weights, constants, sizes, factor, True, gradient),
            )
            if piece == 0:
                share = (
                    1.0 if mean else total_weight(sample_weight, batch, rivals) / constants[n_at]
                )
                call_at(penalty_gradient, 0.0, (weights, constants, sizes, share, gradient))
        far = largest_size(results[:, 1])
        if not far <= limit:
            return first, k, updates, cost, far
        largest = max(largest, far)
        for piece in range(pieces):
            cost += results[piece, 0] * (len(batch) if mean else 1)

        # Each piece of the weights takes its step.
        k += 1.0
        while claim_piece(board, member, mine):
            piece = mine[0]
            start, stop = part_of(len(weights), piece, pieces)
            if whole:
                start, stop = 0, len(weights) if piece == 0 else 0
            add_to_first_row(gradients, start, stop)
            arguments = weights, state, gradients[0], constants, sizes, k, seen, start, stop
            results[piece, 2] = call_at(rule, True, arguments)
        updates += largest_size(results[:, 2]) > 0.0
        seen += 1.0
    return len(rows), k, updates, cost, largest
