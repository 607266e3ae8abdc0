from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.options import MAX_CHARACTERS
from ..data.rows import Text
from ..errors import BertBlendError
from ..formats.table import cell_text
from ..scoring.routing import routing_for
from ..storage.folder import ONNX_WEIGHTS, RESULTS, checked_config, read_json
from ..storage.hub import local_folder
from ..tasks import Answers, task_of
from .backends import Backend, OnnxBackend, TorchBackend
from .explain import layer_contributions, word_weights
from .tokens import TextEncoder

# Texts are sorted within a chunk, which bounds the memory.
CHUNK_ROWS, CHUNK_CHARACTERS = 4096, 2_000_000


def in_chunks(items: Iterable[Any], size_of: Any) -> Iterator[list[Any]]:
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) == CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def characters(text: Text | None) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text or ()))


def _as_given(cell: Any) -> str:
    """Spaces and line ends stay, as they do in `pipeline`: some tokenizers read them."""
    if not isinstance(cell, str):
        # pandas' NA is the one missing value that is neither None nor a float.
        return "" if type(cell).__name__ == "NAType" else cell_text(cell)
    return cell if cell.isascii() else cell.encode(errors="replace").decode()


class Predictor:
    """Predictions from a trained folder, an export or a Hub id."""

    def __init__(
        self, backend: Backend, encoder: TextEncoder, config: dict[str, Any], folder: Path | None = None
    ) -> None:
        self.backend, self.encoder, self.config, self.folder = backend, encoder, config, folder
        self.task = task_of(config.get("problem_type"))
        names = {int(index): str(name) for index, name in (config.get("id2label") or {}).items()}
        self.labels = [names[index] for index in range(len(names))] or ["LABEL_0", "LABEL_1"]
        self.routing: dict[str, Any] | None = config.get("routing")

    @classmethod
    def from_pretrained(
        cls, model: str | Path, *, device: str | None = None, target_precision: float | None = None, **hub_options: Any
    ) -> "Predictor":
        """`target_precision` routes to another target than the one given in training."""
        folder = local_folder(model, **hub_options)
        config = checked_config(folder)
        if "export" in config:
            predictor = cls(OnnxBackend(folder / ONNX_WEIGHTS), TextEncoder.from_export(folder, config), config, folder)
        else:
            backend = TorchBackend.load(folder, device)
            predictor = cls(backend, TextEncoder.from_folder(folder, config["max_seq_length"]), config, folder)
        if target_precision is not None:
            predictor.routing = routing_for(predictor.evidence(), target_precision)
        return predictor

    @classmethod
    def from_model(cls, model: Any, tokenizer: Any) -> "Predictor":
        encoder = TextEncoder.from_transformers(tokenizer, model.config.max_seq_length)
        return cls(TorchBackend(model), encoder, model.config.to_dict())

    def results(self) -> dict[str, Any]:
        return read_json(self.folder / RESULTS) if self.folder and (self.folder / RESULTS).exists() else {}

    def evidence(self) -> dict[str, list[Any]]:
        """The confidence and outcome of the certifying rows. Further training voids it, and clears `routing`."""
        found = self.results().get("routing_evidence") if self.config.get("routing") else None
        return found or {"confidence": [], "correct": []}

    def logits(self, texts: Sequence[Text], output: str = "logits") -> np.ndarray:
        parts = []
        for chunk in in_chunks(texts, characters):
            batches, order = self.encoder.batches(chunk, self.backend.batch_tokens)
            parts.append(np.concatenate(self.backend.run(batches, output))[np.argsort(order)])
        return np.concatenate(parts) if parts else np.zeros((0, len(self.labels)), dtype=np.float32)

    def answers(self, logits: np.ndarray) -> Answers:
        return self.task.answers(logits, self.config.get("label_thresholds"))

    def layer_contributions(self, texts: Sequence[Text], labels: np.ndarray) -> np.ndarray | None:
        if self.config.get("head") != "blend" or not texts:
            return None
        return layer_contributions(self.logits(texts, "layer_shares"), labels, self.task.name == "single_label")

    def __call__(self, texts: Any, top_k: int | None = None, explain: bool = False) -> list[dict[str, Any]]:
        """A dict for each text, in order, with `label`, `score` and `decision`. A blank text gets no label.

        A pair is a tuple or `{"text": ..., "text_pair": ...}`. `top_k` adds `top`. `explain` adds `words` and, for
        the `blend` head, `layers`. Multi-label adds `labels` and `confidence`; regression adds `value`.
        """
        if top_k is not None and top_k < 1:
            raise BertBlendError(f"--top-k must be 1 or more, not {top_k}.")
        checked = (self._checked(item, number) for number, item in enumerate(self._items(texts), 1))
        return [row for chunk in in_chunks(checked, characters) for row in self._predict(chunk, top_k, explain)]

    @property
    def takes_pairs(self) -> bool:
        return (self.config.get("columns") or {}).get("text_pair") is not None

    def _items(self, texts: Any) -> Iterable[Any]:
        if hasattr(texts, "itertuples"):
            return texts.to_dict("records")
        if isinstance(texts, Mapping) and isinstance(texts.get("text"), list):  # a batch of `datasets`
            return zip(*(texts[name] for name in ("text", "text_pair") if name in texts), strict=True)
        one_pair = isinstance(texts, tuple) and len(texts) == 2 and self.takes_pairs and isinstance(texts[0], str)
        return [texts] if isinstance(texts, str | Mapping) or one_pair else texts

    def _checked(self, item: Any, number: int) -> Text | None:
        if isinstance(item, Mapping):
            if "text" not in item:
                raise BertBlendError(f"Input {number} has no 'text', only {list(item)}. Give the column of texts.")
            item = [item[name] for name in ("text", "text_pair") if name in item]
        parts = [_as_given(cell) for cell in (item if isinstance(item, tuple | list) else [item])]
        if not all(map(str.strip, parts)):
            return None
        if len(parts) not in ((2,) if self.takes_pairs else (1,) if self.config.get("columns") else (1, 2)):
            wanted = "a pair of texts (--text-pair for a file)" if self.takes_pairs else "one text"
            raise BertBlendError(f"Input {number} has {len(parts)} text(s), and this model takes {wanted}.")
        if max(map(len, parts)) > MAX_CHARACTERS:
            raise BertBlendError(f"Text {number} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
        return parts[0] if len(parts) == 1 else (parts[0], parts[1])

    def _predict(self, chunk: list[Text | None], top_k: int | None, explain: bool) -> list[dict[str, Any]]:
        texts = [text for text in chunk if text is not None]
        answers = self.answers(self.logits(texts))
        best = answers.scores.argmax(1)
        threshold = (self.routing or {}).get("threshold")
        layers = self.layer_contributions(texts, best) if explain else None
        rows = []
        for index, text in enumerate(texts):
            scores, confidence = answers.scores[index], float(answers.confidence[index])
            row: dict[str, Any] = {
                "label": self.labels[best[index]],
                "score": float(scores[best[index]]),
                "decision": "auto" if threshold is not None and confidence >= threshold else "review",
            }
            if self.task.name == "multi_label":
                row["labels"] = [self.labels[i] for i in np.argsort(-scores) if answers.predicted[index, i]]
                row["confidence"] = confidence
            elif self.task.name == "regression":
                row["value"] = row["score"]
            if top_k:
                row["top"] = [{"label": self.labels[i], "score": float(scores[i])} for i in np.argsort(-scores)[:top_k]]
            if explain:
                competing = self.task.name == "single_label"
                row["words"] = word_weights(text, best[index], competing, self.logits, self.encoder.max_length)
            if layers is not None:
                row["layers"] = layers[index].tolist()
            rows.append(row)
        answered = iter(rows)
        blank = {"label": None, "score": None, "decision": "review"}
        return [dict(blank) if text is None else next(answered) for text in chunk]
