"""Stable forms, gradients, Hessians and provable properties of a program."""
