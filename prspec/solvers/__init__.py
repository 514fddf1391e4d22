"""Minimisers, each named for its method. `auto` chooses among those for specs with weights."""
