"""Attempts to break the promise that the code which runs is the mathematics that was written."""
