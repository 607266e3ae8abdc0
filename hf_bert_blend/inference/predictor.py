"""`Predictor`: texts to answers, with any backend."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from ..base.devices import named_device, on_device
from ..base.errors import BertBlendError
from ..base.records import Evidence, Prediction, Results, SavedConfig
from ..base.tasks import Answers, task_of
from ..base.texts import Text
from ..io.hub.downloads import local_folder
from ..io.storage.folder import (
    CAUTIONS,
    EXIT_NOVELTY,
    NOVELTY,
    ONNX_WEIGHTS,
    RESULTS,
    STATIC_TABLE,
    WEIGHTS,
    are_outdated,
    max_input_length,
    read_arrays,
)
from ..io.storage.integrity import check_parts
from ..io.storage.migration import checked_config
from ..stats.label_decisions import labels_unreviewed
from ..stats.out_of_distribution import OutOfDistributionDetector
from ..stats.selective_prediction import goes_unreviewed, routing_for
from .backends import Backend, Batch, OnnxBackend, TorchBackend
from .explain import labels_given, layer_contributions, word_weights
from .inputs import checked_texts, text_chunks
from .numpy_backend import NumpyBackend
from .static_backend import StaticBackend
from .tokens import TextEncoder

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# In `attention_mask`, in place of 1, it takes a row past an export's early exits.
NEVER_LEAVES = 2
_FEW_TOKENS = 256
_FAR_LONGER = 2  # times the usual length
# It is told the texts, logits and embeddings of each chunk that is predicted with novelty, and with every layer.
# Threads share a predictor, so it belongs to the caller's context.
listener: ContextVar[Callable[[Sequence[Text], np.ndarray, np.ndarray], None] | None] = ContextVar(
    "listener", default=None
)


def _backend_of_export(folder: Path, config: SavedConfig) -> Backend:
    if config["export"].get("static"):
        return StaticBackend(folder / STATIC_TABLE, config["temperature"])
    return OnnxBackend(folder / ONNX_WEIGHTS, config["export"])


def _weights_stamp(folder: Path) -> list[tuple[int, int]] | None:
    """It changes whenever the weights are written."""
    paths = [folder / name for name in (WEIGHTS, ONNX_WEIGHTS, f"{WEIGHTS}.index.json")]
    try:
        return [(found.st_size, found.st_mtime_ns) for found in map(Path.stat, filter(Path.exists, paths))]
    except OSError:
        return None


def _never_leaving(make: Callable[[], Batch]) -> Batch:
    batch = make()
    return batch | {"attention_mask": batch["attention_mask"] * NEVER_LEAVES}


def _in_order(batches: Sequence[np.ndarray], order: np.ndarray) -> np.ndarray:
    """The batches' rows, each at its place in `order`."""
    whole = np.empty((len(order), *batches[0].shape[1:]), batches[0].dtype)
    start = 0
    for batch in batches:
        whole[order[start : start + len(batch)]] = batch
        start += len(batch)
    return whole


def _joined(chunks: list[list[np.ndarray]]) -> list[np.ndarray]:
    """Each output, over all the chunks."""
    return chunks[0] if len(chunks) == 1 else [np.concatenate(output) for output in zip(*chunks, strict=True)]


class Predictor:
    """Predictions from a trained folder, an export or a Hub id. Threads can share one, and it can be pickled.

    It stays as it was loaded, whatever then happens to its folder.
    """

    def __init__(self, backend: Backend, encoder: TextEncoder, config: SavedConfig, folder: Path | None = None) -> None:
        self.backend = backend
        self.encoder = encoder
        self.config = config
        self.folder = folder
        paths = [folder / name for name in (RESULTS, CAUTIONS)] if folder else []
        self._results = [path.read_bytes() for path in paths if path.exists()]
        self.task = task_of(config.get("problem_type"))
        names = {int(index): str(name) for index, name in (config.get("id2label") or {}).items()}
        self.labels = [names[index] for index in range(len(names))] or ["LABEL_0", "LABEL_1"]
        self.routing = config.get("routing")
        self.novelty = None
        self.exit_novelty = {}
        self.exits = [found["layers"] for found in config.get("export", {}).get("exits", [])]
        if folder:
            check_parts(folder, config, encoder.tokenizer)
        if config.get("novel_share") and (statistics := getattr(backend, "novelty", None)):
            self.novelty = OutOfDistributionDetector(**statistics)
        elif config.get("novel_share") and folder and not self.is_static:
            self.novelty = OutOfDistributionDetector(**read_arrays(folder / NOVELTY))
            self.exit_novelty = {
                depth: OutOfDistributionDetector(**read_arrays(folder / EXIT_NOVELTY.format(depth)))
                for depth in self.exits
            }

    @property
    def is_static(self) -> bool:
        return self.config.get("export", {}).get("static", False)

    @property
    def folder(self) -> Path | None:
        """None once its weights have been replaced, since the rows and files there are then another model's."""
        return self._folder if self._folder and _weights_stamp(self._folder) == self._stamp else None

    @folder.setter
    def folder(self, folder: Path | None) -> None:
        self._folder = folder
        self._stamp = _weights_stamp(folder) if folder else None

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path,
        *,
        device: str | None = None,
        target_precision: float | None = None,
        **hub_options: object,
    ) -> "Predictor":
        """`target_precision` routes to another target than the one given in training. An export runs on the CPU."""
        with on_device(device):
            folder = local_folder(model, **hub_options)
            config = checked_config(folder)
            if config.get("architectures") == ["BertBlendModel"]:
                raise BertBlendError(f"{folder} has no classifier, as it is untrained or only an encoder. Train it.")
            if "export" in config:
                backend = _backend_of_export(folder, config)
                encoder = TextEncoder.from_export(folder, config)
            else:
                backend = TorchBackend.load(folder)
                encoder = TextEncoder.from_folder(folder, max_input_length(config))
            return cls(backend, encoder, config, folder)._aiming_at(target_precision)

    @classmethod
    def for_texts(cls, model: str | Path, texts: Sequence[str], target_precision: float | None) -> "Predictor":
        """For these texts alone or in pairs. A few short ones are answered without importing torch."""
        folder = local_folder(model)
        config = checked_config(folder)
        suits_numpy = "export" not in config and named_device() in (None, "cpu")
        if suits_numpy and (encoder := TextEncoder.from_saved(folder, config)):
            lengths = sorted(map(len, encoder.encode([text.encode(errors="replace").decode() for text in texts])))
            is_pairs = (config.get("columns") or {}).get("text_pair") is not None
            longest = sum(lengths[-2:]) + 2 if is_pairs else lengths[-1]
            is_short = sum(lengths) <= _FEW_TOKENS and longest <= encoder.max_length
            if is_short and (backend := NumpyBackend.load(folder, config)):
                return cls(backend, encoder, config, folder)._aiming_at(target_precision)
        return cls.from_pretrained(folder, target_precision=target_precision)

    def _aiming_at(self, target_precision: float | None) -> "Predictor":
        if target_precision is None or (self.routing and self.routing["target_precision"] == target_precision):
            return self
        if self.routing and self.routing["certifying_rows"] and not self.evidence()["correct"]:
            raise BertBlendError(
                f"Another --target-precision needs this model's own {RESULTS}, which is missing or is another "
                "model's. Copy it from the folder that train wrote."
            )
        self.routing = routing_for(self.evidence(), target_precision)
        return self

    @classmethod
    def from_model(
        cls, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", results: Results | None = None
    ) -> "Predictor":
        """For a model in memory, which stays on its device. `results` is what its `results.json` would hold."""
        encoder = TextEncoder.from_transformers(tokenizer, model.config.max_input_length)
        predictor = cls(TorchBackend(model), encoder, model.config.to_dict())
        predictor._results = [json.dumps(results or {}).encode()]
        return predictor

    @property
    def has_novelty(self) -> bool:
        """A static export measures it in its backend, and has no detector."""
        return bool(self.config.get("novel_share")) if self.is_static else self.novelty is not None

    @property
    def takes_pairs(self) -> bool:
        return (self.config.get("columns") or {}).get("text_pair") is not None

    def results(self) -> Results:
        try:
            results = cast(Results, {key: value for part in self._results for key, value in json.loads(part).items()})
        except ValueError as error:  # only now, as predicting does not need them
            path = Path(self._folder or "", RESULTS)
            raise BertBlendError(f"{path} is cut short or damaged ({error}). Copy it again.") from None
        return {} if are_outdated(results, self.config) else results

    def evidence(self) -> Evidence:
        """What the threshold rests on. There is none after further training, or in another model's results."""
        results = self.results()
        own, theirs = self.config.get("routing"), results.get("routing")
        is_own = own and theirs and own["threshold"] == theirs["threshold"]
        return (is_own and results.get("routing_evidence")) or {"confidence": [], "correct": []}

    def outputs(self, texts: Sequence[Text], names: Sequence[str], is_whole: bool = False) -> list[np.ndarray]:
        """Several of the backend's outputs, from one pass.

        Args:
            texts: Checked already, as by `as_texts`.
            names: Of `logits` [texts, labels], `embeddings` [texts, hidden], `layer_shares` [texts, layers, labels]
                and, from the tokenizer, `lengths` [texts].
            is_whole: Go past any early exit.
        """
        parts = []
        asked = [name for name in names if name != "lengths"]
        for chunk in text_chunks(texts):
            batches, order, lengths = self.encoder.batches(chunk, self.backend.batch_tokens, self.backend.spare_tokens)
            batches = [partial(_never_leaving, make) for make in batches] if is_whole and self.exits else batches
            found = dict(zip(asked, zip(*self.backend.run(batches, asked), strict=True), strict=True))
            parts.append([_in_order(found[name], order) if name in found else lengths for name in names])
        return _joined(parts) or [np.zeros((0, len(self.labels)), dtype=np.float32)] * len(names)

    def logits(self, texts: Sequence[Text], output: str = "logits", is_whole: bool = False) -> np.ndarray:
        """[texts, labels], already divided by the temperature. `output` names another of `outputs`."""
        return self.outputs(texts, [output], is_whole)[0]

    def logits_and_novelty(self, texts: Sequence[Text]) -> list[np.ndarray]:
        """[texts, labels] and [texts]. Novelty is NaN where the model has no out-of-distribution detector."""
        return self._read(list(texts))[:2]

    def _read(self, texts: list[Text]) -> list[np.ndarray]:
        """The logits, the novelty and the lengths."""
        if not (self.has_novelty and texts):
            logits, lengths = self.outputs(texts, ["logits", "lengths"])
            return [logits, np.full(len(texts), np.nan), lengths]
        tell = None if self.exits else listener.get()
        measures = ["novelty", *["embeddings"] * bool(tell)] if self.is_static else ["embeddings"]
        names = ["logits", "lengths", *measures, *["depth"] * bool(self.exits)]
        parts = []
        for chunk in text_chunks(texts):
            found = dict(zip(names, self.outputs(chunk, names), strict=True))
            if tell:
                tell(chunk, found["logits"], found["embeddings"])
            parts.append([found["logits"], self._novelty_of(found), found["lengths"]])
        return _joined(parts)

    def _novelty_of(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        if self.novelty is None:
            return outputs["novelty"]
        embeddings = outputs["embeddings"]
        depths = outputs.get("depth", np.full(len(embeddings), -1))
        novelty = np.empty(len(depths))
        for depth in set(depths.tolist()):
            novelty[depths == depth] = self.exit_novelty.get(depth, self.novelty)(embeddings[depths == depth])
        return novelty

    def truncation(self, texts: Sequence[Text], tokens: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """[texts] twice: which are cut, and which of those are far longer than the rows that measured the model.

        `tokens` is the `lengths` of `outputs`, which saves tokenising again.
        """
        lengths = self.encoder.cut_lengths(texts, tokens)
        return lengths > 0, lengths > _FAR_LONGER * (self.config.get("usual_length") or self.encoder.max_length)

    def embed(self, texts: object) -> np.ndarray:
        """A unit vector for each text, from the encoder's last layer. A blank text gets zeros."""
        checked = list(self._checked(texts))
        found = self.logits([text for text in checked if text is not None] or ["."], "embeddings", is_whole=True)
        vectors = np.zeros((len(checked), found.shape[1]), dtype=np.float32)
        vectors[np.array([text is not None for text in checked], dtype=bool)] = found
        return vectors

    def answers(self, logits: np.ndarray) -> Answers:
        return self.task.answers(logits, self.config.get("label_thresholds"))

    def layer_contributions(self, texts: Sequence[Text], labels: np.ndarray) -> np.ndarray | None:
        if self.config.get("head") != "blend" or self.is_static or not texts:
            return None
        return layer_contributions(self.logits(texts, "layer_shares", is_whole=True), labels, self.task.exclusive)

    def __call__(self, texts: object, top_k: int | None = None, explain: bool = False) -> list[Prediction]:
        """For each text, in order: `label`, `score`, `decision`, `novelty`, `novel` and `truncated`.

        A blank gets no label. A pair is a tuple or `{"text": ..., "text_pair": ...}`. `top_k` adds `top`. `explain`
        adds `words` and, for the `blend` head, `layers`. Multi-label adds `labels`, `confidence` and
        `label_decisions`; regression adds `value`.
        """
        if top_k is not None and top_k < 1:
            raise BertBlendError(f"--top-k must be 1 or more, not {top_k}.")
        chunks = text_chunks(self._checked(texts))
        return [row for chunk in chunks for row in self._predict(chunk, top_k, explain)]

    def _checked(self, texts: object) -> Iterable[Text | None]:
        return checked_texts(texts, self.config.get("columns") or {})

    def as_texts(self, texts: object) -> list[Text]:
        """Anything that the predictor can be called with, checked. A blank becomes an empty text."""
        return [text or (("", "") if self.takes_pairs else "") for text in self._checked(texts)]

    def _predict(self, chunk: list[Text | None], top_k: int | None, explain: bool) -> list[Prediction]:
        texts = [text for text in chunk if text is not None]
        logits, novelty, lengths = self._read(texts)
        found = self.predictions(texts, logits, novelty, top_k, explain, lengths if texts else None)
        if len(texts) == len(chunk):
            return found
        blank = Prediction(label=None, score=None, decision="review", novelty=None, novel=False, truncated=False)
        answered = iter(found)
        return [blank.copy() if text is None else next(answered) for text in chunk]

    def predictions(
        self,
        texts: list[Text],
        logits: np.ndarray,
        novelty: np.ndarray,
        top_k: int | None,
        explain: bool,
        tokens: np.ndarray | None = None,
    ) -> list[Prediction]:
        """`tokens` is as for `truncation`."""
        answers = self.answers(logits)
        is_cut, is_overlong = self.truncation(texts, tokens)
        is_unusual = (novelty > 1) | is_overlong
        is_auto = goes_unreviewed(self.routing, answers, is_unusual)
        best = answers.predicted if self.task.exclusive else answers.scores.argmax(1)
        labels = self.labels
        columns = (best, answers.scores[np.arange(len(best)), best], is_auto, novelty, is_cut)
        has_novelty = self.has_novelty
        rows: list[Prediction] = [
            {
                "label": labels[index],
                "score": score,
                "decision": "auto" if auto else "review",
                "novelty": distance if has_novelty else None,
                "novel": distance > 1,
                "truncated": cut,
            }
            for index, score, auto, distance, cut in zip(*(column.tolist() for column in columns), strict=True)
        ]
        if not self.task.exclusive:
            for index, row in enumerate(rows):
                row |= self.task.details(answers, index, labels)
        if self.task.takes_several:
            by_label = labels_unreviewed(self.routing, answers, is_unusual) | is_auto[:, None]
            for row, flags in zip(rows, by_label.tolist(), strict=True):
                sure = zip(labels, flags, strict=True)
                row["label_decisions"] = {label: "auto" if is_sure else "review" for label, is_sure in sure}
        if top_k:
            top = np.argsort(-answers.scores)[:, :top_k]
            for row, own, scores in zip(
                rows, top.tolist(), np.take_along_axis(answers.scores, top, 1).tolist(), strict=True
            ):
                row["top"] = [{"label": labels[i], "score": score} for i, score in zip(own, scores, strict=True)]
        if explain:
            self._explain(rows, texts, labels_given(answers))
        return rows

    def _explain(self, rows: list[Prediction], texts: list[Text], given: np.ndarray) -> None:
        layers = self.layer_contributions(texts, given)
        logits_of = partial(self.logits, is_whole=True)
        for index, (row, text) in enumerate(zip(rows, texts, strict=True)):
            row["words"] = word_weights(text, given[index], self.task.exclusive, logits_of, self.encoder.max_length)
            if layers is not None:
                row["layers"] = layers[index].tolist()
