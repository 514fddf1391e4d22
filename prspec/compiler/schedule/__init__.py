"""From statements to the text of a Numba module."""
