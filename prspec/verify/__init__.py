"""Compiled kernels against the reference interpreter.

Each family of specs draws probes for its kernels, and `harness` judges them all alike.
"""
