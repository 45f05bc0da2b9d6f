"""Everything that is particular to XGBoost."""
