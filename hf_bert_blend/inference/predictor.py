"""`Predictor`: texts to answers, with any backend."""

import json
import logging
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from ..base.devices import named_device, on_device
from ..base.errors import BertBlendError
from ..base.records import Columns, Evidence, Prediction, Results, SavedConfig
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
from ..stats.calibration import Scaling
from ..stats.label_decisions import labels_unreviewed
from ..stats.open_set import Boundary
from ..stats.out_of_distribution import Detector, detector_of
from ..stats.selective_prediction import Judged, goes_unreviewed, routing_for
from .backends import Backend, Batch, OnnxBackend, TorchBackend
from .close_calls import close_calls
from .explain import labels_given, layer_contributions, word_weights
from .inputs import checked_chunks, in_chunks
from .numpy_backend import NumpyBackend, is_torch_imported
from .static_backend import StaticBackend
from .tokens import TextEncoder
from .traffic import Traffic

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# In `attention_mask`, in place of 1, it takes a row past an export's early exits.
NEVER_LEAVES = 2
_FAR_LONGER = 2  # times the usual length
_NOVEL_UNCERTAINTY = 0.7
# It is given some texts, and their logits, novelty and embeddings.
Observer = Callable[[Sequence[Text], np.ndarray, np.ndarray, np.ndarray], None]


def _backend_of_export(folder: Path, config: SavedConfig) -> Backend:
    if config["export"].get("static"):
        return StaticBackend(folder / STATIC_TABLE, config["temperature"])
    return OnnxBackend(folder / ONNX_WEIGHTS, config["export"])


def _weights_stamp(folder: Path) -> list[tuple[int, int]] | None:
    """Return a value that changes whenever the weights are written."""
    paths = [folder / name for name in (WEIGHTS, ONNX_WEIGHTS, f"{WEIGHTS}.index.json")]
    try:
        return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, filter(Path.exists, paths))]
    except OSError:
        return None


def _never_leaving(make: Callable[[], Batch]) -> Batch:
    batch = make()
    return batch | {"attention_mask": batch["attention_mask"] * NEVER_LEAVES}


class Predictor:
    """Predictions from a trained folder, an export or a Hub id. Threads can share one, and it can be pickled.

    It stays as it was loaded, whatever then happens to its folder, unless it is `for_one_job`.
    """

    def __init__(self, backend: Backend, encoder: TextEncoder, config: SavedConfig, folder: Path | None = None) -> None:
        self.backend = backend
        self.encoder = encoder
        self.config = config
        self._folder = folder
        self._stamp = _weights_stamp(folder) if folder else None
        paths = [folder / name for name in (RESULTS, CAUTIONS)] if folder else []
        self._results = [path.read_bytes() for path in paths if path.exists()]
        self.task = task_of(config.get("problem_type"))
        names = {int(index): str(name) for index, name in (config.get("id2label") or {}).items()}
        self.labels = [names[index] for index in range(len(names))] or ["LABEL_0", "LABEL_1"]
        self.routing = config.get("routing")
        self.novelty: Detector | None = None
        self.exit_novelty = {}
        self.exits = [facts["layers"] for facts in config.get("export", {}).get("exits", [])]
        if folder:
            check_parts(folder, config, encoder.tokenizer)
        if config.get("novel_share") and (statistics := getattr(backend, "novelty", None)):
            self.novelty = detector_of(statistics)
        elif config.get("novel_share") and folder and not self.is_static:
            self.novelty = detector_of(read_arrays(folder / NOVELTY))
            self.exit_novelty = {
                depth: detector_of(read_arrays(folder / EXIT_NOVELTY.format(depth))) for depth in self.exits
            }

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path,
        *,
        device: str | None = None,
        target_precision: float | None = None,
        exact: bool = False,
        **hub_options: object,
    ) -> "Predictor":
        """Load a model. An export runs on the CPU.

        Args:
            target_precision: Route to another target than training's.
            exact: Keep to fp32 on a CPU that has bf16. That changes no label or decision, only the scores' last digits.
        """
        with on_device(device):
            folder = local_folder(model, **hub_options)
            config = checked_config(folder)
            if config.get("architectures") == ["BertBlendModel"]:
                raise BertBlendError(f"{folder} has no classifier, as it is untrained or only an encoder. Train it.")
            if "export" in config:
                backend = _backend_of_export(folder, config)
                encoder = TextEncoder.from_export(folder, config)
            else:
                loaded = TorchBackend.load(folder)
                backend = loaded.exact() if exact else loaded
                encoder = TextEncoder.from_folder(folder, max_input_length(config))
            return cls(backend, encoder, config, folder).aiming_at(target_precision)

    @classmethod
    def for_one_job(cls, model: str | Path, target_precision: float | None = None) -> "Predictor":
        """Load a model for a command. It starts in numpy where it can, and switches to torch if the job is large.

        The switch loads the folder again, and fails if that has been replaced since. So it suits no long-lived caller.
        """
        folder = local_folder(model)
        config = checked_config(folder)
        suits_numpy = "export" not in config and named_device() in (None, "cpu") and not is_torch_imported()
        encoder = TextEncoder.from_saved(folder, config) if suits_numpy else None
        if encoder and (backend := NumpyBackend.load(folder, config)):
            return cls(backend, encoder, config, folder).aiming_at(target_precision)
        return cls.from_pretrained(folder, target_precision=target_precision)

    @classmethod
    def from_model(
        cls, model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", results: Results | None = None
    ) -> "Predictor":
        """Wrap a model in memory, which stays on its device. `results` is what its `results.json` would hold."""
        encoder = TextEncoder.from_transformers(tokenizer, model.config.max_input_length)
        predictor = cls(TorchBackend(model), encoder, model.config.to_dict())
        predictor._results = [json.dumps(results or {}).encode()]
        return predictor

    def aiming_at(self, target_precision: float | None) -> "Predictor":
        """Return a predictor of the same model that routes to this target. None keeps the present one."""
        if target_precision is None or (self.routing and self.routing["target_precision"] == target_precision):
            return self
        if self.routing and self.routing["certifying_rows"] and not self.evidence()["correct"]:
            raise BertBlendError(
                f"Another --target-precision needs this model's own {RESULTS}, which is missing or is another "
                "model's. Copy it from the folder that train wrote."
            )
        other = copy(self)
        other.routing = routing_for(self.evidence(), target_precision)
        return other

    @property
    def folder(self) -> Path | None:
        """None once its weights have been replaced, since the rows and files there are then another model's."""
        return self._folder if self._folder and _weights_stamp(self._folder) == self._stamp else None

    @property
    def columns(self) -> Columns:
        """The columns that trained the model, where they are known."""
        return self.config.get("columns") or {}

    @property
    def takes_pairs(self) -> bool:
        return self.columns.get("text_pair") is not None

    @property
    def is_static(self) -> bool:
        return self.config.get("export", {}).get("static", False)

    @property
    def has_novelty(self) -> bool:
        """A static export measures novelty in its backend, and has no detector."""
        return bool(self.config.get("novel_share")) if self.is_static else self.novelty is not None

    @property
    def boundary(self) -> Boundary | None:
        """It gives the odds that a text fits no label. Only a single-label model with novelty has one."""
        fields = self.config.get("boundary")
        return Boundary(**fields) if fields else None

    @property
    def other(self) -> str | None:
        """The label of texts that fit none, where the model has one."""
        return self.labels[-1] if self.boundary and self.boundary.has_label else None

    def traffic(self) -> Traffic:
        """Start to hold a stream of texts against the rows that the threshold was measured on."""
        return Traffic(self.routing, self.evidence)

    def rescaled(self, scaling: Scaling) -> "Predictor":
        """Return a copy that can judge logits to which `scaling` was applied. Its backend does not apply it."""
        other = copy(self)
        other.config = self.config | scaling.fields(self.config)
        return other

    def results(self) -> Results:
        """Return the results that the model was loaded with, or none if it has been trained further since."""
        try:
            results = cast(Results, {key: value for part in self._results for key, value in json.loads(part).items()})
        except ValueError as error:  # only now, as predicting does not need them
            path = Path(self._folder or "", RESULTS)
            raise BertBlendError(f"{path} is cut short or damaged ({error}). Copy it again.") from None
        return {} if are_outdated(results, self.config) else results

    def evidence(self) -> Evidence:
        """Return what the threshold rests on. There is none after further training, or in another model's results."""
        results = self.results()
        own, theirs = self.config.get("routing"), results.get("routing")
        is_own = own and theirs and own["threshold"] == theirs["threshold"]
        return (is_own and results.get("routing_evidence")) or {"confidence": [], "correct": []}

    def outputs(self, texts: Sequence[Text], names: Sequence[str], is_whole: bool = False) -> list[np.ndarray]:
        """Return several outputs from one pass over the texts.

        Args:
            texts: Checked already, as by `as_texts`.
            names: Of `logits` [texts, labels], `embeddings` [texts, hidden], `layer_shares` [texts, layers, labels],
                `lengths` [texts] in tokens, and `novelty` [texts], which is NaN where the model has no measure of it.
            is_whole: Go past any early exit.
        """
        if not len(texts):
            return [np.zeros(0 if name == "novelty" else (0, len(self.labels)), np.float32) for name in names]
        chunks = [self._run(chunk, names, is_whole) for chunk in in_chunks(texts)]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    def _run(self, texts: Sequence[Text], names: Sequence[str], is_whole: bool = False) -> list[np.ndarray]:
        """Return the `outputs` of one chunk. A text whose answer bf16 could have changed is read again in fp32."""
        if isinstance(self.backend, NumpyBackend) and not self.backend.takes(self.encoder.lengths(texts)):
            self._take_to_torch()
        backend = self.backend
        if not (isinstance(backend, TorchBackend) and backend.cpu_bf16 and "logits" in names and self.task.routes):
            return self._run_on(backend, texts, names, is_whole)
        asked = [*names, "logits", "novelty"]
        outputs = self._run_on(backend, texts, asked, is_whole)
        if len(close := np.flatnonzero(close_calls(self, *outputs[-2:]))):
            again = self._run_on(backend.exact(), [texts[place] for place in close.tolist()], asked, is_whole)
            for whole, part in zip(outputs, again, strict=True):
                whole[close] = part
        return outputs[:-2]

    def _take_to_torch(self) -> None:
        if not (folder := self.folder):
            raise BertBlendError(f"{self._folder} was replaced or removed while it was being read. Try again.")
        self.backend = TorchBackend.load(folder)
        self.encoder = TextEncoder.from_folder(folder, self.encoder.max_length)

    def _run_on(
        self, backend: Backend, texts: Sequence[Text], names: Sequence[str], is_whole: bool
    ) -> list[np.ndarray]:
        """Batch the texts by length, run them, and put the outputs back in order."""
        asked = [name for name in dict.fromkeys(names) if name not in ("lengths", "novelty")]
        # A torch model and a graph compute the logit of `other` themselves.
        lacks_other = self.other is not None and "logits" in names and isinstance(backend, NumpyBackend | StaticBackend)
        if wants_novelty := ("novelty" in names or lacks_other) and self.has_novelty:
            asked += ["novelty"] if self.is_static else ["embeddings", "depth"] if self.exits else ["embeddings"]
            asked = list(dict.fromkeys(asked))
        batches, order, lengths = self.encoder.batches(texts, backend.batch_tokens, backend.spare_tokens)
        if is_whole and self.exits:
            batches = [partial(_never_leaving, make) for make in batches]
        outputs = {"lengths": lengths, "novelty": np.full(len(texts), np.nan)}
        for name, parts in zip(asked, zip(*backend.run(batches, asked), strict=True), strict=True):
            outputs[name] = np.concatenate(parts)[order.argsort()]
        if wants_novelty and self.novelty:
            # A text that took an early exit has the embedding of that layer, which has a detector of its own.
            depths = outputs.get("depth", np.full(len(texts), -1))
            for depth in set(depths.tolist()):
                detector = self.exit_novelty.get(depth, self.novelty)
                outputs["novelty"][depths == depth] = detector(outputs["embeddings"][depths == depth])
        if lacks_other and self.boundary:
            outputs["logits"] = self.boundary.with_other(outputs["logits"], outputs["novelty"])
        return [outputs[name] for name in names]

    def logits(self, texts: Sequence[Text], output: str = "logits", is_whole: bool = False) -> np.ndarray:
        """Return [texts, labels], already divided by the temperature. `output` names another of `outputs`."""
        return self.outputs(texts, [output], is_whole)[0]

    def logits_and_novelty(self, texts: Sequence[Text]) -> list[np.ndarray]:
        return self.outputs(texts, ["logits", "novelty"])

    def truncation(self, texts: Sequence[Text], tokens: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Flag the texts that are cut, and those of them that are far longer than the rows that measured the model.

        `tokens` is the `lengths` of `outputs`, which saves tokenising again.
        """
        lengths = self.encoder.cut_lengths(texts, tokens)
        return lengths > 0, lengths > _FAR_LONGER * (self.config.get("usual_length") or self.encoder.max_length)

    def answers(self, logits: np.ndarray) -> Answers:
        return self.task.answers(logits, self.config.get("label_thresholds"))

    def judge(self, logits: np.ndarray, novelty: np.ndarray, is_overlong: np.ndarray) -> Judged:
        """Answer some texts, each with its chance of being right. `is_overlong` is as `truncation` gives it."""
        answers = self.answers(logits)
        is_unusual = (novelty > 1) | is_overlong
        if (boundary := self.boundary) and boundary.has_label:  # its scores allow for such texts already
            is_unusual |= answers.predicted == len(self.labels) - 1
        elif boundary:
            answers.confidence[:] *= boundary.chance_of_fitting(logits, novelty)
        return Judged(answers, novelty, is_unusual)

    def uncertainty(self, logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """Estimate how much each text's label would teach, up to 1. A sure answer to a far text is no knowledge."""
        uncertainty = self.task.uncertainty(self.answers(logits))
        if boundary := self.boundary:
            uncertainty = 1 - (1 - uncertainty) * boundary.chance_of_fitting(logits, novelty)
        return np.maximum(uncertainty, _NOVEL_UNCERTAINTY * (novelty > 1))

    def layer_contributions(self, texts: Sequence[Text], labels: np.ndarray) -> np.ndarray | None:
        """Return [texts, layers] of each layer's signed share in giving `labels`, where the head has such shares."""
        if self.config.get("head") != "blend" or self.is_static or not texts:
            return None
        return layer_contributions(self.logits(texts, "layer_shares", is_whole=True), labels, self.task.exclusive)

    def as_texts(self, texts: object) -> list[Text]:
        """Check anything that the predictor can be called with. A blank becomes an empty text."""
        blank = ("", "") if self.takes_pairs else ""
        return [text or blank for chunk in checked_chunks(texts, self.columns) for text in chunk]

    def embed(self, texts: object) -> np.ndarray:
        """Return a unit vector for each text, from the encoder's last layer. A blank text gets zeros."""
        checked = [text for chunk in checked_chunks(texts, self.columns) for text in chunk]
        vectors = self.logits([text or "." for text in checked] or ["."], "embeddings", is_whole=True)[: len(checked)]
        vectors[[text is None for text in checked]] = 0
        return vectors

    def __call__(
        self,
        texts: object,
        top_k: int | None = None,
        explain: bool = False,
        *,
        as_a_whole: bool = True,
        observer: Observer | None = None,
    ) -> list[Prediction]:
        """Give each text, in order, a `label`, `score`, `confidence`, `decision`, `novelty`, `novel` and `truncated`.

        A blank gets no label. A pair is a tuple or `{"text": ..., "text_pair": ...}`. Multi-label adds `labels` and
        `label_decisions`. A regression has `value` in place of `confidence`.

        Args:
            top_k: Add `top`, which has so many labels.
            explain: Add `words` and, for the `blend` head, `layers`.
            as_a_whole: Route less, or nothing, if the texts are unlike the rows that the threshold was measured on.
                Without it, each decision depends on its own text alone.
            observer: It is shown each chunk.
        """
        if top_k is not None and top_k < 1:
            raise BertBlendError(f"--top-k must be 1 or more, not {top_k}.")
        blank = Prediction(label=None, score=None, decision="review", novelty=None, novel=False, truncated=False)
        names = ["logits", "novelty", "lengths", *(["embeddings"] if observer else [])]
        traffic = self.traffic()
        rows = []
        for chunk in checked_chunks(texts, self.columns):
            predictions = []
            if filled := list(filter(None, chunk)):
                logits, novelty, lengths, *embeddings = self._run(filled, names)
                if observer:
                    observer(filled, logits, novelty, *embeddings)
                predictions = self.predictions(filled, logits, novelty, top_k, explain, lengths)
                if as_a_whole:
                    traffic.add(filled, predictions)
            if len(filled) < len(chunk):
                answered = iter(predictions)
                predictions = [next(answered) if text else blank.copy() for text in chunk]
            rows += predictions
        if traffic.threshold is not None:
            traffic.hold_back(rows)
            logging.getLogger(__name__).warning(
                "%s To route such texts, calibrate on some of them.", traffic.sentence()
            )
        return rows

    def predictions(
        self,
        texts: list[Text],
        logits: np.ndarray,
        novelty: np.ndarray,
        top_k: int | None,
        explain: bool,
        tokens: np.ndarray | None = None,
    ) -> list[Prediction]:
        """Build what `__call__` returns from outputs that are at hand. `tokens` is as for `truncation`."""
        is_cut, is_overlong = self.truncation(texts, tokens)
        answers, _, is_unusual = self.judge(logits, novelty, is_overlong)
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
        if self.task.has_classes:
            for row, confidence in zip(rows, answers.confidence.tolist(), strict=True):
                row["confidence"] = confidence
        else:
            for row, value in zip(rows, answers.predicted.tolist(), strict=True):
                row["value"] = value
        if self.task.takes_several:
            is_sure = (labels_unreviewed(self.routing, answers, is_unusual) | is_auto[:, None]).tolist()
            for row, scores, is_given, sure in zip(rows, answers.scores, answers.predicted, is_sure, strict=True):
                row["labels"] = [labels[index] for index in np.argsort(-scores) if is_given[index]]
                row["label_decisions"] = {label: "auto" if sure[i] else "review" for i, label in enumerate(labels)}
        if top_k:
            for row, scores, top in zip(rows, answers.scores, np.argsort(-answers.scores)[:, :top_k], strict=True):
                row["top"] = [{"label": labels[index], "score": scores.item(index)} for index in top.tolist()]
        if explain:
            given = labels_given(answers)
            layers = self.layer_contributions(texts, given)
            logits_of = partial(self.logits, is_whole=True)
            for index, (row, text) in enumerate(zip(rows, texts, strict=True)):
                row["words"] = word_weights(text, given[index], self.task.exclusive, logits_of, self.encoder.max_length)
                if layers is not None and row["label"] != self.other:  # no layer speaks for that label
                    row["layers"] = layers[index].tolist()
        return rows
