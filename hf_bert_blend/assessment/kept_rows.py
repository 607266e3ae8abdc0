"""The rows that a model's folder keeps for later jobs. They live under report/, which is never uploaded."""

import json
from pathlib import Path

import numpy as np

from ..data.reading import read_dataset
from ..data.rows import LabelledRows
from ..inference.predictor import Predictor
from ..settings.learning import FitSettings
from ..storage.folder import REPORT

KEYWORD_ROWS = 20_000
KEPT_FOLDER = f"{REPORT}/rows"
_OUTCOMES = f"{KEPT_FOLDER}/out_of_fold.npz"


def keep_rows(folder: Path, seen: np.ndarray, **parts: LabelledRows) -> None:
    (folder / KEPT_FOLDER).mkdir(parents=True, exist_ok=True)
    np.save(folder / KEPT_FOLDER / "seen.npy", seen, allow_pickle=False)
    for name, rows in parts.items():
        with (folder / KEPT_FOLDER / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def keep_outcomes(folder: Path, logits: np.ndarray, targets: np.ndarray, keys: np.ndarray) -> None:
    np.savez(folder / _OUTCOMES, logits=logits, targets=targets, keys=keys)


def kept_outcomes(folder: Path | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Out-of-fold logits, and their rows' targets."""
    if folder is None or not (folder / _OUTCOMES).exists():
        return None
    with np.load(folder / _OUTCOMES) as arrays:
        return arrays["logits"], arrays["targets"]


def kept_logits_by_key(folder: Path | None) -> dict[int, np.ndarray]:
    """Out-of-fold logits by their row's `text_key`. An earlier release did not keep the keys."""
    if folder is None or not (folder / _OUTCOMES).exists():
        return {}
    with np.load(folder / _OUTCOMES) as arrays:
        return dict(zip(arrays["keys"].tolist(), arrays["logits"], strict=True)) if "keys" in arrays else {}


def kept_rows(folder: Path | None, name: str, task: str) -> LabelledRows | None:
    path = folder / KEPT_FOLDER / f"{name}.jsonl" if folder else None
    return read_dataset(path, task=task, encoding="utf-8") if path and path.exists() and path.stat().st_size else None


def kept_training(predictor: Predictor) -> LabelledRows | None:
    """None too if the model's labels have been renamed since."""
    rows = kept_rows(predictor.folder, "train", predictor.task.name)
    return rows if rows and set(rows.label_counts()) <= set(predictor.labels) else None


def seen_keys(folder: str | Path | None) -> np.ndarray:
    """The `text_key` of every row that the model in `folder` was trained or tuned on, if it is known."""
    path = Path(folder or "") / KEPT_FOLDER / "seen.npy"
    return np.load(path) if folder and path.exists() else np.array([], dtype=np.int64)


def seen_by_any(settings: FitSettings) -> np.ndarray:
    """What a teacher has seen, its student has as good as seen."""
    return np.concatenate([seen_keys(name) for name in (None, *settings.named_encoders)])
