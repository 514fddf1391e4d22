"""A criterion with weights, and its rule, on a source of several batches.

A criterion is a sum over samples, so the kernels and solvers are those of training in memory.
"""
