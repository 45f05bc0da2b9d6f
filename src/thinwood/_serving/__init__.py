"""Predicting from flat tables: in this process, or as an ONNX graph."""
