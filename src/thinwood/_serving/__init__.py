"""Predicting from a `TreeModel`: in this process, or as an ONNX graph."""
