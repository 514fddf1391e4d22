"""Losses in which rows read the other rows of their group."""
