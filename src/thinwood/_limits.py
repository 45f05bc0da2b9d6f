"""Limits on the size of a problem, far above real use."""
