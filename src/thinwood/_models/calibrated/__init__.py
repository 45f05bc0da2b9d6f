"""CalibratedClassifierCV: one model or several, each with calibrators that must fit it."""
