"""Solvers for the dual of a kernel machine.

`stated` turns a spec's generated functions into a `program`. `working_sets` solves one for any
kernel, and `linear` for a kernel that is an inner product of the features. `small` is tried first
where there are few samples.
"""
