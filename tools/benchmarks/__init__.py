"""Workloads for `tools/benchmark.py`. Every module here registers its own."""
