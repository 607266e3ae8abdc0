"""What Inference Endpoints runs for this model, which its own handler would refuse as remote code."""

import torch
from transformers import pipeline


class EndpointHandler:
    def __init__(self, path: str = "") -> None:
        device = 0 if torch.cuda.is_available() else -1
        self.classify = pipeline("text-classification", model=path, trust_remote_code=True, device=device)

    def __call__(self, data: dict) -> list[list[dict[str, str | float]]]:
        """Return each input's labels, with the best first. A pair is `{"text": ..., "text_pair": ...}`."""
        inputs = data["inputs"]
        asked = data.get("parameters") or {}
        # No truncation is passed on: the model cuts a long text itself, and keeps its end.
        options = {name: asked.get(name) for name in ("top_k", "function_to_apply")}
        return self.classify(inputs if isinstance(inputs, list) else [inputs], **options)
