"""Printers of the loop tree, one for each language that kernels are written in."""
