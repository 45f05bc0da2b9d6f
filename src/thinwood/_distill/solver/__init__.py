"""The solver fits a sum of trees of any size to rows that are already binned."""
