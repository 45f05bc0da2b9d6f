"""Trees of any library as plain arrays, with their links and their rules for reading a row."""
