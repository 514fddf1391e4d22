"""The votes of one-vs-one models."""

from typing import Any

from prspec.kernels.support import exact_kernel


@exact_kernel
def tally_pairs(g: Any, votes: Any, support: Any) -> None:
    """g has a row for each pair i < j, whose sign is for j; the others a row for each class."""
    pair = 0
    for i in range(len(votes)):
        for j in range(i + 1, len(votes)):
            for row in range(g.shape[1]):
                score = g[pair, row]
                votes[j, row] += score > 0
                votes[i, row] += score <= 0
                support[j, row] += score
                support[i, row] -= score
            pair += 1
