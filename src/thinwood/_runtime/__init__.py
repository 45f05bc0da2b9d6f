"""The compiled predictor, and the reader of the rows that it is given."""
