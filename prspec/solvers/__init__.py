"""`update: auto`: minimise J with the solver that the proved facts call for.

`derive` imports `choice` from here, and should not wait for SciPy, so this imports nothing.
"""
