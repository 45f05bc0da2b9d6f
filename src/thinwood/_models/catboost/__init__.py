"""CatBoost's models and files."""
