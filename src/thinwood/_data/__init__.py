"""The caller's settings and rows, checked, and the plan that is made from them."""
