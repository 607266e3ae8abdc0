"""The model card."""

import json
from pathlib import Path

from ..records import Results
from ..storage.card_text import marked, with_users_text
from ..storage.folder import CARD
from .rendering import render
from .results import metric_name
from .verdict import good_for, misses_target, verdict


def write_card(folder: Path, results: Results, model_id: str) -> None:
    from huggingface_hub import EvalResult, ModelCardData

    dataset = results.get("dataset") or "private data"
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
        tags=["bert-blend", results["head"], *results.get("tags", [])],
        eval_results=scores or None,
    )
    headline = [good_for(results)] if misses_target(results) else []
    body = render(
        "card.md",
        results,
        name=model_id.split("/")[-1],
        model_id=json.dumps(model_id, ensure_ascii=False),
        verdict=[*headline, *verdict(results)] if "intervals" in results else [],
    )
    card = f"---\n{metadata.to_yaml()}\n---\n\n{marked(body)}"
    path = folder / CARD
    path.write_text(with_users_text(card, path.read_text("utf-8")) if path.exists() else card, "utf-8")
