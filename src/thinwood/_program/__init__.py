"""A model lowered for serving: input columns, trees, and the operations after them."""
