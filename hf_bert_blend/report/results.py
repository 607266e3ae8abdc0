"""The parts of `results.json` that follow from a config and a training log. Nothing here is a row or a path."""

from importlib.metadata import distributions
from typing import TypedDict, cast

from ..base.cautions import Caution, recorded
from ..base.records import Json, Results, SavedConfig
from ..base.tasks import task_of
from ..io.storage.folder import max_input_length

_PACKAGES = ("hf-bert-blend", "transformers", "torch")
_DEPTH_KEYS = ("num_hidden_layers", "n_layers", "n_layer")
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


History = list[dict[str, float]]


class CardFacts(TypedDict, total=False):
    """What `Trainer.create_model_card` is told."""

    dataset: str | list[str] | None
    language: str | None
    license: str | None
    tags: str | list[str] | None


def metric_name(name: str) -> str:
    return _METRIC_NAMES.get(name, name)


def model_facts(config: SavedConfig) -> Results:
    labels = [str(name) for _, name in sorted((config.get("id2label") or {}).items(), key=lambda item: int(item[0]))]
    return {
        "task": task_of(config.get("problem_type")).name,
        "labels": labels,
        "other": labels[-1] if (config.get("boundary") or {}).get("has_label") else None,
        "head": config["head"],
        "encoder": config.get("encoder_name"),
        "encoder_revision": config.get("encoder_revision"),
        "encoder_license": config.get("encoder_license"),
        "layers": next(cast(int, depth) for key, depth in config["text_config"].items() if key in _DEPTH_KEYS),
        "cues": config.get("num_cues", 0),
        "max_length": max_input_length(config),
        "pairs": (config.get("columns") or {}).get("text_pair") is not None,
        "versions": {package.name: package.version for name in _PACKAGES for package in distributions(name=name)},
    }


def loss_curve(history: History) -> dict[str, list[list[float]]]:
    """Return the points [step, loss] of training and of validation."""
    return {
        name: [[entry["step"], entry[key]] for entry in history if key in entry]
        for name, key in (("training", "loss"), ("validation", "eval_loss"))
    }


def unscored_results(config: SavedConfig) -> Results:
    """Return the results for a card that is written from a model alone."""
    caution = Caution("uncalibrated", "Scores are not calibrated, and no routing threshold was fitted.")
    results: Results = {"metrics": {}, "rows": {}, "routing": config.get("routing")}
    return results | model_facts(config) | recorded([] if config.get("routing") else [caution])


def trainer_results(config: SavedConfig, history: History, settings: Json, facts: CardFacts) -> Results:
    """Return the results for a card from a Trainer, which knows less about the data than `train` does."""
    last: dict[str, float] = next((entry for entry in reversed(history) if "eval_loss" in entry), {})
    dataset = facts.get("dataset")
    tags = facts.get("tags") or []
    return unscored_results(config) | {
        "metrics": {name: last[f"eval_{name}"] for name in _METRIC_NAMES if f"eval_{name}" in last},
        "rows": {"train": settings.pop("rows") or 0},
        "dataset": ", ".join(dataset) if isinstance(dataset, list) else dataset,
        "language": facts.get("language"),
        "license": facts.get("license"),
        "tags": [tags] if isinstance(tags, str) else tags,
        "settings": settings,
    }
