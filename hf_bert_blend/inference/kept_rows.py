"""The rows that a model's folder keeps for later jobs. They live under report/, which is never uploaded."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..io.reading import read_dataset
from ..io.rows import LabelledRows
from ..io.storage.folder import REPORT, read_arrays, read_results
from ..io.storage.ownership import free_name
from .predictor import Predictor

KEPT_TRAINING_ROWS = 20_000
KEPT_FOLDER = f"{REPORT}/rows"
INPUTS = f"{KEPT_FOLDER}/inputs.json"  # all that the model was made from. An export has no copy
_GROUPS = ".groups.npy"
_OUT_OF_FOLD = f"{KEPT_FOLDER}/out_of_fold.npz"
_EMBEDDINGS = f"{KEPT_FOLDER}/embeddings.npz"


def keep_rows(folder: Path, seen: np.ndarray, **parts: LabelledRows) -> None:
    """Write each part into a file of its name. `seen` is what `seen_keys` will give."""
    (folder / KEPT_FOLDER).mkdir(parents=True, exist_ok=True)
    np.save(folder / KEPT_FOLDER / "seen.npy", seen, allow_pickle=False)
    for name, rows in parts.items():
        with (folder / KEPT_FOLDER / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        if name == "train" and rows.groups is not None:
            np.save(folder / KEPT_FOLDER / f"{name}{_GROUPS}", rows.groups, allow_pickle=False)


def keep_out_of_fold(folder: Path, arrays: Mapping[str, np.ndarray | None]) -> None:
    """Write the fields of `LabelledLogits`, with their rows' `novelty`, and their `text_key` as `keys`."""
    present: dict[str, Any] = {name: values for name, values in arrays.items() if values is not None}
    np.savez(folder / _OUT_OF_FOLD, **present)


def current_file(folder: Path | None, name: str) -> Path | None:
    """Return a kept file, unless another tool has since trained the model further, on rows that we do not know."""
    return folder / name if folder and (folder / name).exists() and read_results(folder) else None


def set_aside_outdated_rows(folder: Path) -> None:
    """Call this before new results are written, which would make such rows look current."""
    if (kept := folder / KEPT_FOLDER).exists() and not current_file(folder, KEPT_FOLDER):
        kept.rename(free_name(kept))


def _arrays(folder: Path | None, name: str) -> dict[str, np.ndarray]:
    return read_arrays(path) if (path := current_file(folder, name)) else {}


def _by_key(arrays: Mapping[str, np.ndarray], name: str) -> dict[int, np.ndarray]:
    return dict(zip(arrays["keys"].tolist(), arrays[name], strict=True)) if "keys" in arrays else {}


def kept_out_of_fold(folder: Path | None) -> dict[str, np.ndarray]:
    """Read what `keep_out_of_fold` wrote, if anything. An earlier release kept no novelty, which is then NaN."""
    arrays = _arrays(folder, _OUT_OF_FOLD)
    return arrays and {"novelty": np.full(len(arrays["logits"]), np.nan)} | arrays


def out_of_fold_by_key(folder: Path | None, name: str = "logits") -> dict[int, np.ndarray]:
    """Read the out-of-fold logits or novelty by their row's `text_key`. An earlier release did not keep the keys."""
    return _by_key(kept_out_of_fold(folder), name)


def keep_embeddings(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write the `keys` and `embeddings` of training rows, so that a search for new topics need not embed them."""
    np.savez(folder / _EMBEDDINGS, keys=arrays["keys"], embeddings=arrays["embeddings"])


def kept_embeddings(folder: Path | None) -> dict[int, np.ndarray]:
    """Read the training rows' embeddings by their `text_key`. An earlier release kept none."""
    return _by_key(_arrays(folder, _EMBEDDINGS), "embeddings")


def forget_answers(folder: Path) -> None:
    """Remove the logits and the embeddings, where the rows now belong to another model."""
    for name in (_OUT_OF_FOLD, _EMBEDDINGS):
        (folder / name).unlink(missing_ok=True)


def kept_rows(folder: Path | None, name: str, task: str) -> LabelledRows | None:
    path = current_file(folder, f"{KEPT_FOLDER}/{name}.jsonl")
    if not (path and path.stat().st_size):
        return None
    rows = read_dataset(path, task=task, encoding="utf-8")
    groups = path.with_suffix(_GROUPS)
    return replace(rows, groups=np.load(groups)[rows.places]) if groups.exists() else rows


def keeps_training_rows(folder: Path) -> bool:
    """Say whether the folder knows which rows trained its model. One from the Hub does not."""
    return bool(current_file(folder, f"{KEPT_FOLDER}/train.jsonl"))


def kept_training(predictor: Predictor) -> LabelledRows | None:
    """Read the kept training rows, unless the model's labels have been renamed since."""
    rows = kept_rows(predictor.folder, "train", predictor.task.name)
    return rows if rows and set(rows.label_counts()) <= set(predictor.labels) else None


def kept_labelled(predictor: Predictor) -> LabelledRows | None:
    """Read `kept_training`, unless the model was made from label names, so that nobody labelled its rows."""
    return None if predictor.results().get("from_names") else kept_training(predictor)


def seen_keys(folder: str | Path | None) -> np.ndarray:
    """Read the `text_key` of every row that the model in `folder` was trained or tuned on, if it is known."""
    path = Path(folder or "") / KEPT_FOLDER / "seen.npy"
    return np.load(path) if folder and path.exists() else np.array([], dtype=np.int64)
