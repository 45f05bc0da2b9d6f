"""What the compressor needs of a booster: its splits as bins, and its answers."""
