"""Prediction, explanations and the ONNX export."""
