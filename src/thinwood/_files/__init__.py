"""Model files in every format, and output that is written whole or not at all."""
