"""What stands in for `private` under a Numba that has changed: slower, and on one thread."""

from typing import Any

from numba import njit


def entry_point(function: Any, result: Any, *arguments: Any) -> Any:
    return function


@njit
def call_at(function: Any, result: Any, arguments: Any) -> Any:
    return function(*arguments)


@njit
def borrowed(array: Any) -> Any:
    return array


@njit
def prefetch(array: Any, offset: int) -> None:
    pass


prefetch_to_l2 = prefetch


@njit
def observe(counters: Any, place: int) -> Any:
    return counters[place]


@njit
def advance(counters: Any, place: int, value: int) -> Any:
    old, counters[place] = counters[place], max(counters[place], value)
    return old


@njit
def give_way(spins: int) -> int:
    return spins + 1


@njit(fastmath={"reassoc", "contract"})
def matrix_product(
    out: Any, keep: float, factor: float, A: Any, B: Any, transposed: Any, shape: Any
) -> None:
    for row in range(shape[0]):
        for column in range(shape[1]):
            total = 0.0
            for k in range(shape[2]):
                left = A[k, row] if transposed[0] else A[row, k]
                total += left * (B[column, k] if transposed[1] else B[k, column])
            out[row, column] = factor * total + (keep * out[row, column] if keep else 0.0)
