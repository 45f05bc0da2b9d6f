"""The back ends, each of which writes a program in one language."""
