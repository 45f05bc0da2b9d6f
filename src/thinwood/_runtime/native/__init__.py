"""The predictor that runs in this process, and its kernels."""
