"""Compiled kernels against the reference interpreter."""
