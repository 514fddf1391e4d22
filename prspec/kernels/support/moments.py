"""Weighted moments of the columns of a block of values."""

import math
from typing import Any

import numpy as np

from prspec.kernels.support.jit import unreordered_kernel
from prspec.kernels.support.products import matrix_product


@unreordered_kernel
def take_out_means(values: Any, share: Any) -> Any:
    """Each column's mean. Leaves the deviations, times the root of each row's share."""
    count, width = values.shape
    rough, rest = np.zeros(width), np.zeros(width)
    for row in range(count):
        for column in range(width):
            rough[column] += share[row] * values[row, column]
    # The mean of the deviations is what rounding lost.
    for row in range(count):
        for column in range(width):
            rest[column] += share[row] * (values[row, column] - rough[column])
    for row in range(count):
        root = math.sqrt(share[row])
        for column in range(width):
            values[row, column] = root * ((values[row, column] - rough[column]) - rest[column])
    for column in range(width):
        rough[column] += rest[column]
    return rough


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
