"""`update: auto` against CVXPY, on awkward but ordinary tables."""
