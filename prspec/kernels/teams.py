"""Run a mini-batch kernel on several threads at once. Its side is in `support/batches`."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import numpy as np

from prspec.arrays import aligned
from prspec.kernels import threads
from prspec.kernels.interface import Shared

R = TypeVar("R")
A = TypeVarTuple("A")

#: Operations in the smallest batch that gains from two threads, and in a piece of a larger one.
_SHARED_WORK, _PIECE_WORK = 200_000, 5_000_000
#: Each piece has a gradient of its own to clear and to add, which fewer rows would not repay.
_PIECE_ROWS = 32
_DISMISSED = 2**62


def pieces_for(batch_size: int, row_work: float, weights: int) -> int:
    """How a batch is cut. That follows from its size alone, so the threads change no result."""
    work = batch_size * row_work
    if work < max(_SHARED_WORK, 2 * _PIECE_ROWS * weights):
        return 1
    most = min(work / _PIECE_WORK, work / weights / _PIECE_ROWS / 2, batch_size / _PIECE_ROWS)
    return 2 * max(1, int(most / 2))


class Team:
    def __init__(self, pieces: int, weights: int, most_threads: int, precision: str) -> None:
        from prspec.kernels.support import HAS_PRIVATE_API

        # Members meet through atomic instructions, which Numba has no public call for.
        self._members = min(pieces, most_threads) if HAS_PRIVATE_API else 1
        gradients = aligned(pieces * -(-weights // 16) * 16, precision).reshape(pieces, -1)
        results = aligned(8 * pieces).reshape(pieces, 8)
        self._shared = aligned(8 * pieces + 8).view(np.int64), gradients, results

    def run(self, kernel: Callable[[*A, Shared, int], R], *arguments: *A) -> R:
        team = board, _, results = self._shared
        board.fill(0)
        results.fill(0)
        helpers = []

        def take_part(member: int) -> R:
            try:
                return kernel(*arguments, team, member)
            except BaseException:  # nobody may wait for the piece that this member held
                board[-8] = _DISMISSED
                raise

        try:
            for member in range(1, self._members):
                helpers += threads.beside(self._members, take_part, member)
            return kernel(*arguments, team, 0)
        finally:
            board[-8] = _DISMISSED
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
