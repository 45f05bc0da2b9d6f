"""One compressor for forests and boosters, on rows that are already binned."""
