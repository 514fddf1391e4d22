"""Coefficients by name and in a table's own terms, with standard errors."""
