"""A k-d tree, for the Euclidean neighbours of samples with few features.

The distance to a box is summed as that to a sample is, and rounding keeps order. So it is a true
bound, and the tree finds just what an exhaustive search does, ties included.
"""

from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Matrix
from prspec.kernels.neighbours.heaps import is_nearer, replace_farthest
from prspec.kernels.support import borrowed, exact_kernel, inline

_LEAF, _SAMPLE, _CACHED = 24, 9, 1 << 15
#: A node's samples are `order[START:STOP]`. Its children, if any, are CHILD and CHILD + 1.
START, STOP, CHILD, EARLIEST, DEPTH = range(5)


def _arranged(X: Matrix) -> tuple[Floats, Integers, Integers]:
    """A copy of the rows in the order of the leaves, their numbers, and the nodes."""
    points, order = np.array(X, np.float64), np.arange(len(X))
    # A cut leaves at least half of `_SAMPLE` rows on either side.
    nodes = np.empty((len(X) // (_SAMPLE // 2) * 2 + 1, 5), np.int64)
    return points, order, nodes[: cut(points, order, nodes)].copy()


class Tree:
    def __init__(self, U: Matrix) -> None:
        self._points, self._order, self._nodes = _arranged(U)
        self._boxes = np.empty((len(self._nodes), 2, U.shape[1]))
        enclose(self._points, self._order, self._nodes, self._boxes)
        self._depth = int(self._nodes[:, DEPTH].max())

    def keep_nearest(self, X: Floats, values: Floats, rows: Integers) -> int:
        """Fill each query's heap with ‖x − u‖². Returns how many samples were measured."""
        stack = np.empty(self._depth + 2, np.int64), np.empty(self._depth + 2)
        tree = self._points, self._order, self._nodes, self._boxes
        # Queries that lie together read the same leaves, which then stay in the cache.
        turns = _arranged(X)[1] if self._points.size > _CACHED else np.arange(len(X))
        return int(search(X, turns, *tree, *stack, values, rows))


@exact_kernel
def cut(U: Any, order: Any, nodes: Any) -> int:
    """Halve each node along the feature in which a sample of it spreads most. Returns the count."""
    nodes[0, START], nodes[0, STOP], nodes[0, DEPTH] = 0, len(U), 0
    node, count, some = 0, 1, np.empty(_SAMPLE, np.int64)
    while node < count:
        start, stop, nodes[node, CHILD] = nodes[node, START], nodes[node, STOP], 0
        if stop - start > _LEAF:
            for place in range(_SAMPLE):
                some[place] = start + (2 * place + 1) * (stop - start) // (2 * _SAMPLE)
            along, widest = 0, 0.0
            for i in range(U.shape[1]):
                low, high = np.inf, -np.inf
                for place in range(_SAMPLE):
                    low, high = min(low, U[some[place], i]), max(high, U[some[place], i])
                if high - low > widest:
                    along, widest = i, high - low
            # Equal values are ordered by their rows, so that even repeated samples are halved.
            pivot, pivot_row = 0.0, 0
            for place in range(_SAMPLE):
                pivot, pivot_row, below = U[some[place], along], order[some[place]], 0
                for other in range(_SAMPLE):
                    below += is_nearer(U[some[other], along], order[some[other]], pivot, pivot_row)
                if below == _SAMPLE // 2:
                    break
            middle = start
            for place in range(np.uint64(start), np.uint64(stop)):
                to = np.uint64(middle)
                middle += is_nearer(U[place, along], order[place], pivot, pivot_row)
                order[place], order[to] = order[to], order[place]
                for i in range(U.shape[1]):
                    U[place, i], U[to, i] = U[to, i], U[place, i]
            nodes[node, CHILD] = count
            nodes[count, START], nodes[count, STOP] = start, middle
            nodes[count + 1, START], nodes[count + 1, STOP] = middle, stop
            depth = nodes[node, DEPTH] + 1
            nodes[count, DEPTH], nodes[count + 1, DEPTH] = depth, depth
            count += 2
        node += 1
    return count


@exact_kernel
def enclose(points: Any, order: Any, nodes: Any, boxes: Any) -> None:
    """Each node's lowest and highest features, and its earliest row."""
    for node in range(len(nodes) - 1, -1, -1):
        child, earliest = nodes[node, CHILD], len(order)
        for i in range(points.shape[1]):
            low, high = np.inf, -np.inf
            for part in range(child, child + 2 if child else 0):
                low, high = min(low, boxes[part, 0, i]), max(high, boxes[part, 1, i])
                earliest = min(earliest, nodes[part, EARLIEST])
            for place in range(nodes[node, START], 0 if child else nodes[node, STOP]):
                low, high = min(low, points[place, i]), max(high, points[place, i])
                earliest = min(earliest, order[place])
            boxes[node, 0, i], boxes[node, 1, i] = low, high
        nodes[node, EARLIEST] = earliest


@inline
def gap_along(boxes: Any, node: int, i: int, x: float) -> Any:
    return max(boxes[node, 0, i] - x, x - boxes[node, 1, i], 0.0)


@exact_kernel
def search(
    X: Any,
    turns: Any,
    points: Any,
    order: Any,
    nodes: Any,
    boxes: Any,
    waiting: Any,
    bounds: Any,
    values: Any,
    rows: Any,
) -> int:
    measured, boxes, values, rows = 0, borrowed(boxes), borrowed(values), borrowed(rows)
    for query in turns:
        waiting[0], bounds[0], top = 0, 0.0, 1
        while top:
            top -= 1
            node = waiting[top]
            if not is_nearer(bounds[top], nodes[node, EARLIEST], values[query, 0], rows[query, 0]):
                continue
            child = nodes[node, CHILD]
            if child:
                left = right = 0.0
                for i in range(X.shape[1]):
                    left += gap_along(boxes, child, i, X[query, i]) ** 2
                    right += gap_along(boxes, child + 1, i, X[query, i]) ** 2
                waiting[top], bounds[top] = child + (left <= right), max(left, right)
                waiting[top + 1], bounds[top + 1] = child + (left > right), min(left, right)
                top += 2
                continue
            measured += nodes[node, STOP] - nodes[node, START]
            for place in range(np.uint64(nodes[node, START]), np.uint64(nodes[node, STOP])):
                total = 0.0
                for i in range(X.shape[1]):
                    total += (X[query, i] - points[place, i]) ** 2
                if is_nearer(total, order[place], values[query, 0], rows[query, 0]):
                    replace_farthest(values, rows, query, total, order[place])
    return measured
