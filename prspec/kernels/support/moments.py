"""Weighted moments of the columns of a block of values."""

import math
from typing import Any

import numpy as np

from prspec.kernels.support.jit import unreordered_kernel
from prspec.kernels.support.products import matrix_product


@unreordered_kernel
def copy_into(out: Any, values: Any) -> None:
    """Numba's own assignment to a slice takes a second to compile."""
    flat, source = out.reshape(-1), values.reshape(-1)
    for place in range(len(flat)):
        flat[place] = source[place]


@unreordered_kernel
def spans_of(spans: Any, rows: Any) -> Any:
    own = np.empty((len(rows), 2), spans.dtype)
    for place in range(len(rows)):
        own[place, 0], own[place, 1] = spans[rows[place], 0], spans[rows[place], 1]
    return own


@unreordered_kernel
def column_means(values: Any, rows: Any, share: Any) -> Any:
    """The means of some rows, or of all if none is named; and what rounding took from them."""
    # From the heaviest row: a constant's mean is exact, and a far origin costs no digits.
    heaviest, width = np.argmax(share), values.shape[1]
    origin = values[rows[heaviest] if len(rows) else heaviest]
    mean, rest = np.empty(width), np.zeros(width)
    for place in range(len(share)):
        row, own = rows[place] if len(rows) else place, share[place]
        for column in range(width):
            rest[column] += own * (values[row, column] - origin[column])
    for column in range(width):
        mean[column] = origin[column] + rest[column]
        rest[column] -= mean[column] - origin[column]
    return mean, rest


@unreordered_kernel
def deviations(values: Any, rows: Any, share: Any, mean: Any, rest: Any) -> Any:
    """From the result of `column_means`, times the root of each row's share."""
    out = np.empty((len(share), len(mean)))
    for place in range(len(share)):
        row, root = rows[place] if len(rows) else place, math.sqrt(share[place])
        for column in range(len(mean)):
            out[place, column] = root * ((values[row, column] - mean[column]) - rest[column])
    return out


@unreordered_kernel
def column_products(left: Any, right: Any) -> Any:
    """The inner product of each column on the left with the same one on the right."""
    products = np.zeros(left.shape[1])
    for row in range(len(left)):
        for column in range(len(products)):
            products[column] += left[row, column] * right[row, column]
    return products


@unreordered_kernel
def all_column_products(left: Any, right: Any) -> Any:
    """The inner product of each column on the left with each one on the right."""
    products = np.empty((left.shape[1], right.shape[1]))
    shape = left.shape[1], right.shape[1], len(left)
    matrix_product(products, 0.0, 1.0, left, right, (True, False), shape)
    return products


@unreordered_kernel
def absent_shares(X: Any, share: Any, width: int) -> Any:
    """For each column of a sparse X, the share of the rows that do not store it.

    Both sums are taken in one order, so it is exactly 0 for a column that all rows store.
    """
    (_, columns, spans), shares, total = X, np.zeros(width), 0.0
    for row in range(len(share)):
        total += share[row]
        for stored in range(spans[row, 0], spans[row, 1]):
            shares[columns[stored]] += share[row]
    for column in range(width):
        shares[column] = total - shares[column]
    return shares


@unreordered_kernel
def stored_means(X: Any, share: Any, values: Any, width: int) -> Any:
    """Each column's mean, of `values` where a sparse X stores something and of 0 elsewhere."""
    (_, columns, spans), means = X, np.zeros(width)
    for row in range(len(share)):
        own = share[row]
        for stored in range(spans[row, 0], spans[row, 1]):
            means[columns[stored]] += own * values[stored]
    return means


@unreordered_kernel
def sparse_means(X: Any, share: Any, absent: Any, values: Any, zero: float) -> Any:
    """The same with `zero` elsewhere, and accurate enough to take deviations from."""
    (_, columns, spans), means, rest = X, np.zeros(len(absent)), np.zeros(len(absent))
    for _ in range(2):  # the mean of the deviations is what rounding lost
        for row in range(len(share)):
            for stored in range(spans[row, 0], spans[row, 1]):
                rest[columns[stored]] += share[row] * (values[stored] - means[columns[stored]])
        for column in range(len(means)):
            means[column] += rest[column] + absent[column] * (zero - means[column])
            rest[column] = 0.0
    return means


@unreordered_kernel
def sparse_products(X: Any, share: Any, absent: Any, left: Any, right: Any) -> Any:
    """Each column's covariance. A side is the `values`, `zero` and result of `sparse_means`."""
    (_, columns, spans), products = X, np.empty(len(absent))
    (u, u_zero, u_mean), (v, v_zero, v_mean) = left, right
    for column in range(len(absent)):
        products[column] = absent[column] * (u_zero - u_mean[column]) * (v_zero - v_mean[column])
    for row in range(len(share)):
        for stored in range(spans[row, 0], spans[row, 1]):
            i = columns[stored]
            products[i] += share[row] * (u[stored] - u_mean[i]) * (v[stored] - v_mean[i])
    return products
