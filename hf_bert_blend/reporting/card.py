import json
from pathlib import Path
from typing import Any

from ..storage.folder import CARD
from .rendering import render
from .results import metric_name
from .verdict import verdict


def write_card(folder: Path, results: dict[str, Any], model_id: str) -> None:
    from huggingface_hub import EvalResult, ModelCard, ModelCardData

    dataset, extra_tags = results.get("dataset") or "private data", results.get("tags") or []
    scores = [
        EvalResult("text-classification", "custom", dataset, name, round(value, 4), metric_name=metric_name(name))
        for name, value in results["metrics"].items()
    ]
    metadata = ModelCardData(
        model_name=model_id.split("/")[-1],
        library_name="onnx" if "export" in results else "transformers",
        pipeline_tag="text-classification",
        base_model=results["encoder"],
        language=results.get("language"),
        license=results.get("license"),
        tags=["bert-blend", results["head"], *([extra_tags] if isinstance(extra_tags, str) else extra_tags)],
        eval_results=scores or None,
    )
    body = render(
        "card.md",
        r=results,
        name=model_id.split("/")[-1],
        model_id=json.dumps(model_id, ensure_ascii=False),
        verdict=verdict(results) if "intervals" in results else [],
    )
    ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{body}").save(folder / CARD)
