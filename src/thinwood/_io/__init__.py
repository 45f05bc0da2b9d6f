"""Reading tables and models, and writing output so that a fault loses nothing."""
