"""Everything that is particular to LightGBM."""
