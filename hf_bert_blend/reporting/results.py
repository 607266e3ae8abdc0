"""The parts of `results.json` that follow from a config and a training log. Nothing here is a row or a path."""

from importlib.metadata import distributions
from typing import Any

from ..tasks import task_of

_PACKAGES = ("hf-bert-blend", "transformers", "torch")
_METRIC_NAMES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "weighted_f1": "Weighted F1",
    "micro_f1": "Micro-F1",
    "spearman": "Spearman",
    "pearson": "Pearson",
    "mae": "Mean error",
    "rmse": "RMS error",
}


def metric_name(name: str) -> str:
    return _METRIC_NAMES.get(name, name)


def model_facts(config: dict[str, Any]) -> dict[str, Any]:
    return {
        "task": task_of(config.get("problem_type")).name,
        "labels": [str(label) for label in (config.get("id2label") or {}).values()],
        "head": config["head"],
        "encoder": config.get("encoder_name"),
        "layers": next(
            config["text_config"][key] for key in ("num_hidden_layers", "n_layers") if key in config["text_config"]
        ),
        "max_length": config["max_seq_length"],
        "pairs": (config.get("columns") or {}).get("text_pair") is not None,
        "versions": {found.name: found.version for name in _PACKAGES for found in distributions(name=name)},
    }


def loss_curve(history: list[dict[str, Any]]) -> dict[str, list[list[float]]]:
    """[step, loss] points."""
    return {
        name: [[entry["step"], entry[key]] for entry in history if key in entry]
        for name, key in (("training", "loss"), ("validation", "eval_loss"))
    }


def trainer_results(
    config: dict[str, Any], history: list[dict[str, Any]], settings: dict[str, Any], metadata: dict[str, Any]
) -> dict[str, Any]:
    """For a card written from a Trainer, which knows less about the data than `train` does."""
    last: dict[str, Any] = next((entry for entry in reversed(history) if "eval_loss" in entry), {})
    dataset = metadata.get("dataset")
    return {
        **model_facts(config),
        "metrics": {name: last[f"eval_{name}"] for name in _METRIC_NAMES if f"eval_{name}" in last},
        "rows": {"train": settings.pop("rows")},
        "dataset": ", ".join(dataset) if isinstance(dataset, list) else dataset,
        **{name: metadata.get(name) for name in ("language", "license", "tags")},
        "settings": settings,
        "cautions": ["Scores are not calibrated, and no routing threshold was fitted."],
    }
