"""Solvers for a kernel with a loss. Each takes a `criterion`, and finds the samples' coefficients.

`conjugate` hands a piecewise linear or quadratic loss to the dual's solver, `newton` takes a smooth
one, and `features` any other. `rule` runs a stated rule.
"""
