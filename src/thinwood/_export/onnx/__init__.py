"""Writing, checking and running ONNX graphs."""
