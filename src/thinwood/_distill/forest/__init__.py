"""Compressing a forest: new trees from its thresholds, with leaves fitted together."""
