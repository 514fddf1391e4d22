"""Sorted scans. A row's result is that of the prefix which ends at its own end.

In sorted order, a prefix's change is `keep` times that of the one before, plus `share` times its
last term's. Both lie between 0 and 1 in a logsumexp, so nothing overflows.
"""

import math
from typing import Any

import numpy as np

from prspec.kernels.support import exact_kernel, exp, kernel, log, unreordered_kernel


@exact_kernel
def by_segment(order: Any, segment: Any, count: int) -> Any:
    """`order`, sorted by segment and otherwise as it was, and where each segment starts."""
    starts = np.zeros(count + 1, np.uint32)
    for row in range(len(segment)):
        starts[segment[row] + 1] += 1
    for k in range(count):
        starts[k + 1] += starts[k]
    free, out = starts.copy(), np.empty_like(order)
    for row in order:
        out[free[segment[row]]] = row
        free[segment[row]] += 1
    return out, starts


@exact_kernel
def split_segments(order: Any, segment: Any, key: Any) -> Any:
    """Segments whose rows also have one key, and their number. `order` is by segment and key."""
    finer, count, last = np.empty_like(segment), 0, order[0]
    for row in order:
        count += segment[row] != segment[last] or key[row] != key[last]
        finer[row], last = count, row
    return finer, count + 1


@exact_kernel
def range_ends(
    order: Any, keys: Any, own_order: Any, bounds: Any, starts: Any, strict: bool
) -> Any:
    """For each row, the end of those in its segment whose key is below its bound, or equal."""
    ends = np.empty_like(order)
    for segment in range(len(starts) - 1):
        end, stop = np.int64(starts[segment]), starts[segment + 1]
        for row in own_order[end:stop]:
            while end < stop and (
                keys[order[end]] < bounds[row] if strict else keys[order[end]] <= bounds[row]
            ):
                end += 1
            ends[row] = end
    return ends


@kernel
def scan_logsumexp(
    order: Any, continues: Any, weight: Any, terms: Any, keep: Any, share: Any, prefix: Any
) -> None:
    top = -math.inf
    for k in range(len(order)):
        term = terms[order[k]] if weight[k] else -math.inf
        top = top if continues[k] else -math.inf
        keep[k] = term - top if term > -math.inf else -math.inf
        prefix[k] = top = max(top, term)
    for k in range(len(order)):
        share[k] = exp(-abs(keep[k]))
    total = 0.0
    for k in range(len(order)):
        rises, total = keep[k] > 0, total if continues[k] else 0.0
        keep[k] = total * share[k] if rises else total
        share[k] = weight[k] if rises else weight[k] * share[k]
        total = keep[k] + share[k]
    for k in range(len(order)):
        total = keep[k] + share[k]
        inverse = 1 / total if total else 0.0
        keep[k], share[k], prefix[k] = keep[k] * inverse, share[k] * inverse, prefix[k] + log(total)


@exact_kernel
def scan_max(
    order: Any,
    continues: Any,
    weight: Any,
    terms: Any,
    rows: Any,
    keep: Any,
    share: Any,
    prefix: Any,
) -> None:
    """Of equal terms, that of the first row leads."""
    top, leader = -math.inf, 0.0
    for k in range(len(order)):
        top, row = top if continues[k] else -math.inf, order[k]
        leads = weight[k] > 0 and (terms[row] > top or (terms[row] == top and rows[row] < leader))
        if leads:
            top, leader = terms[row], rows[row]
        keep[k], share[k], prefix[k] = continues[k] and not leads, leads, top


@exact_kernel
def to_rows(prefix: Any, last: Any, out: Any) -> None:
    for row in range(len(last)):
        out[row] = prefix[last[row]]


@unreordered_kernel
def apply(order: Any, last: Any, keep: Any, share: Any, terms: Any, out: Any) -> None:
    """out = P·terms. An empty range has its `last` one past the end."""
    prefix, total = np.empty(len(order) + 1), 0.0
    for k in range(len(order)):
        prefix[k] = total = keep[k] * total + (share[k] * terms[order[k]] if share[k] else 0.0)
    prefix[-1] = 0.0
    to_rows(prefix, last, out)


@unreordered_kernel
def apply_transposed(order: Any, last: Any, keep: Any, share: Any, slopes: Any, out: Any) -> None:
    """out = Pᵀ·slopes."""
    prefix, total = np.zeros(len(order) + 1), 0.0
    for row in range(len(last)):
        prefix[last[row]] += slopes[row]
    for k in range(len(order) - 1, -1, -1):
        total += prefix[k]
        out[order[k]] = share[k] * total
        total *= keep[k]
