"""Leaks that would flatter a score: training rows, dependent rows, and columns of the target."""
