"""Model files: joblib, pickle, skops, ONNX, and the formats of XGBoost and LightGBM."""

from thinwood._files.models.loading import load_model
from thinwood._files.models.naming import Kind, check_model_name
from thinwood._files.models.saving import save_model, shipping_of

__all__ = ["Kind", "check_model_name", "load_model", "save_model", "shipping_of"]
