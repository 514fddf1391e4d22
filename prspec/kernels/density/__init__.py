"""Estimate class densities with a generated module's kernels."""
