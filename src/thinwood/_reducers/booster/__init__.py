"""Compressing a booster: cuts of its trees that imitate the whole."""
