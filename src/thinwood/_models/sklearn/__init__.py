"""scikit-learn's ensembles, and imbalanced-learn's forest."""
