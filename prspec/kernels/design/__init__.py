"""Predictors that are products with a matrix Y, and the sums over its rows that solvers need."""
