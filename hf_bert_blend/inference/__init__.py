"""`Predictor`, its backends and its explanations."""
