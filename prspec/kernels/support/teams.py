"""Threads that share the stages of one loop. A stage is too short for them to meet in Python.

Member 0 opens each stage once the last is done. Any member may claim any piece of it, so member 0
never waits for a thread that has not started. The board has a cache line for each piece, with the
last stage in which it was claimed and done, and one for the open stage. To open a stage that
never comes dismisses the team.
"""

from typing import Any

import numpy as np

from prspec.kernels.support.jit import inline, kernel, primitives
from prspec.kernels.support.machine import from_bits, magnitude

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
