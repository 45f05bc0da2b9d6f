"""Whether some rows trained a model, and so cannot score it."""
