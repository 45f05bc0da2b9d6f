"""Model files: joblib, pickle, skops, ONNX, and the formats of XGBoost and LightGBM."""

from thinwood._io.formats.loading import load_model
from thinwood._io.formats.naming import Kind, check_model_name
from thinwood._io.formats.saving import save_model, shipping_of

__all__ = ["Kind", "check_model_name", "load_model", "save_model", "shipping_of"]
