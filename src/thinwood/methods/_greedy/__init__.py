"""Ensemble selection with replacement (Caruana et al. 2004, doi:10.1145/1015330.1015432)."""

from thinwood.methods._greedy.method import Greedy

__all__ = ["Greedy"]
