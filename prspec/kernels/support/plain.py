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


@njit(fastmath={"reassoc", "contract"})
def contraction(
    out: Any, out_rows: Any, keep: float, A: Any, B: Any, B_rows: Any, count: int
) -> None:
    for m in range(A.shape[1]):
        for n in range(B_rows.shape[1]):
            for s in range(count if out_rows[m, n] >= 0 else 0):
                total = keep * out[out_rows[m, n], s] if keep else 0.0
                for k in range(len(A)):
                    total += A[k, m] * B[B_rows[k, n], s] if B_rows[k, n] >= 0 else 0.0
                out[out_rows[m, n], s] = total


@njit(fastmath={"reassoc", "contract"})
def listed_dots(out: Any, A: Any, A_rows: Any, B: Any, B_rows: Any, count: int) -> None:
    for m in range(out.shape[0]):
        for n in range(out.shape[1]):
            out[m, n] = 0.0
            for k in range(len(A_rows)):
                for s in range(count if min(A_rows[k, m], B_rows[k, n]) >= 0 else 0):
                    out[m, n] += A[A_rows[k, m], s] * B[B_rows[k, n], s]
