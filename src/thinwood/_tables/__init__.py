"""Reading a table in whatever form it was saved, by its content and not by its name."""
