"""The compiled predictor's kernels, and the layout of the trees that they read."""
