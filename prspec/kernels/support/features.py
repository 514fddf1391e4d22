"""Maps from x to y."""

from typing import Any

from prspec.kernels.support.jit import kernel


@kernel
def monomials(x: Any, y: Any) -> None:
    """All monomials of x by rising degree, the constant first, until y is full."""
    y[0], d = 1.0, len(x)
    degree, stop = 0, 1
    count = 1  # monomials of this degree
    while stop < len(y):
        # Those of the next degree that start with x[i]: x[i] times each one in x[i:] alone.
        last, usable = stop, count
        for i in range(d):
            shorter, longer = y[last - usable : last], y[stop : stop + usable]
            for place in range(usable):
                longer[place] = x[i] * shorter[place]
            stop += usable
            if degree > 0:
                usable = usable * (d - i - 1) // (d - i - 1 + degree)
        degree, count = degree + 1, stop - last
