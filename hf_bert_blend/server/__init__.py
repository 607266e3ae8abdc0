"""A `Predictor` over HTTP. It needs the `serve` extra."""
