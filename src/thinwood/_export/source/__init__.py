"""A model as source code: constant tables and a small walker, in C, Python or JavaScript."""
