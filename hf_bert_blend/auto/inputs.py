"""All that a model was made from. Its folder keeps this under report/, so that an update can make it again."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from ..base.records import Json
from ..base.texts import Text, text_key
from ..inference.kept_rows import INPUTS
from ..io.provenance import Provenance
from ..io.rows import LabelledRows
from ..io.storage.folder import read_json
from ..io.store import TextStore

_SOURCE = "the earlier model's rows"
_ARRAYS = ("numbers", "is_corrected", "soft_labels", "weights", "groups")


def _tupled(value: Any) -> Any:
    """Restore a pair of texts, or a row's several labels."""
    return tuple(value) if isinstance(value, list) else value


def _rows_as_json(rows: LabelledRows) -> Json:
    arrays = {name: values.tolist() for name in _ARRAYS if (values := getattr(rows, name)) is not None}
    plain = {name: getattr(rows, name) for name in ("task", "label_names", "columns", "labels", "are_names")}
    provenance = {name: sorted(map(int, keys)) for name, keys in asdict(rows.provenance).items()}
    names, places = np.unique(
        np.full(len(rows), rows.source, object) if rows.files is None else rows.files, return_inverse=True
    )
    plain |= {"file_names": names.tolist(), "files": places.tolist()}
    return plain | {"texts": rows.texts(), "arrays": arrays, "provenance": provenance}


def rows_from_json(saved: Json) -> LabelledRows:
    """Make rows of a `task`, `label_names` and `columns`, and of whatever else `Inputs.save` writes of them."""
    texts = list(map(_tupled, saved.get("texts", [])))
    arrays: dict[str, Any] = {"is_corrected": np.zeros(len(texts), bool), "numbers": np.arange(len(texts)) + 1}
    arrays |= {name: np.array(values) for name, values in saved.get("arrays", {}).items() if values}
    return LabelledRows(
        source=_SOURCE,
        task=saved["task"],
        label_names=saved["label_names"],
        columns=saved["columns"],
        store=TextStore(texts),
        places=np.arange(len(texts)),
        files=np.array(saved["file_names"], object)[saved["files"]] if texts else None,
        keys=np.fromiter(map(text_key, texts), np.int64),
        labels=list(map(_tupled, saved.get("labels", []))),
        are_names=saved.get("are_names", False),
        provenance=Provenance(**{name: frozenset(keys) for name, keys in saved.get("provenance", {}).items()}),
        **arrays,
    )


@dataclass
class Inputs:
    rows: LabelledRows  # as they were read, with their repeats
    name_keys: list[int]  # the `text_key` of those that are only labels' names
    machine: LabelledRows | None
    unlabelled: list[Text]
    seen: list[int]  # the keys of the rows that had trained the encoder or a teacher
    options: Json  # of `ClassifierSettings`
    encoder: str | None = None  # from which training began, once that is known
    machine_files: list[Json] = field(default_factory=list)  # as the function of that name gives them

    def save(self, folder: Path) -> None:
        saved = {own.name: getattr(self, own.name) for own in fields(self)}
        saved |= {"rows": _rows_as_json(self.rows), "machine": _rows_as_json(self.machine) if self.machine else None}
        with (folder / INPUTS).open("w", encoding="utf-8") as file:
            json.dump(saved, file, ensure_ascii=False, default=str)

    @classmethod
    def load(cls, folder: Path) -> "Inputs":
        saved = read_json(folder / INPUTS)
        saved["rows"] = rows_from_json(saved["rows"])
        saved["machine"] = saved["machine"] and rows_from_json(saved["machine"])
        saved["unlabelled"] = list(map(_tupled, saved["unlabelled"]))
        return cls(**saved)
