"""Trees of any library as one flat table, and the kernels that walk it."""
