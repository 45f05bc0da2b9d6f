"""Any two models, compared on the same rows."""
