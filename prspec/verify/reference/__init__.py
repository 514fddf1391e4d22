"""A slow, plain interpreter of the formulas as written, in high precision.

It shares only the parser with the compiler: no SymPy, no intermediate form, no rewriting.
"""
