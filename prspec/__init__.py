"""A compiler for classifiers."""
