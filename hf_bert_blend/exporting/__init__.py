"""A trained model in other forms: ONNX, int8 and a stock architecture."""
