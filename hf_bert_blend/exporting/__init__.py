"""A trained model in other forms: ONNX and int8."""
