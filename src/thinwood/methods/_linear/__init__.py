"""Linear stacking."""

from thinwood.methods._linear.method import Linear

__all__ = ["Linear"]
