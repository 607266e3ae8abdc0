"""Updating a model whose folder has none of its rows, as one from the Hub.

The encoder stays as it is, and the head gains a linear function of the text's embedding. The model's centres are its
anchors. Only the new rows can score it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..base.cautions import Caution
from ..base.devices import current_device
from ..base.errors import BertBlendError
from ..base.folds import cross_fit
from ..base.progress import announce, in_steps
from ..base.records import Evidence, Results
from ..inference.backends import TorchBackend
from ..inference.calibrating import labelled_logits
from ..inference.kept_rows import seen_keys
from ..inference.predictor import Predictor
from ..inference.scoring import Answered, Graded, Scores, answered_by, rows_to_score, score_answers
from ..io.grouping import grouped
from ..io.options import ReadOptions
from ..io.other_label import NONE_OF_THESE, is_labelled, unknown_as_other, without_label
from ..io.reading import read_like
from ..io.renaming import renamed
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, Splits, folds_of, overlap_cautions
from ..io.unlabelled import Unlabelled
from ..modeling.tokenizer_files import load_tokenizer
from ..report.terminal import describe_rows
from ..stats.calibration import Calibration, Scaling
from ..stats.out_of_distribution import Detector, standardised
from ..stats.selective_prediction import Goal, routing_for
from ..training.linear_models import Linear
from ..training.objectives import OBJECTIVES
from ..training.residual import fit_residual
from ..training.targets import Targets
from .assessment import Assessment
from .copies import FOLDS
from .fitted import Fitted
from .inputs import rows_from_json
from .processes import Processes
from .settings import ClassifierSettings
from .training_data import TrainingData, rows_after

_OPTIONS = {"target_precision", "dataset_name", "seed", "rename"}  # that can change without the earlier rows
_LASTING_RESULTS = ("candidates", "teachers", "language", "cut_share")
_MOST_UNSCORED_LABELS = 0.25  # of the labels, that may have no new row if the new rows are to score the model
_ANCHOR_ROWS = 3  # that each anchor counts as: the fewest that a centre is made from


def _read(model: Predictor, data: object, settings: ClassifierSettings) -> LabelledRows:
    """Read the new rows as the model's own were. Their `label_names` begin with its labels."""
    own = [label for label in model.labels if label != model.other]
    none = rows_from_json({"task": model.task.name, "label_names": own, "columns": model.columns})
    read = renamed(rows_after(none, data, settings), settings.rename)
    notes = [note for note in read.notes if not note.startswith(none.source)]
    return replace(read, source=read.source.removeprefix(f"{none.source}, "), notes=notes)


def prepare_new_rows(
    model: Predictor, settings: ClassifierSettings, changed: Sequence[str], data: object, test: object, **others: Any
) -> TrainingData:
    """Read the new rows, or refuse an update that needs the earlier ones."""
    lacking = "This model's folder does not have its training rows"
    fix = "Update the folder that train wrote, or train afresh on all the rows."
    if model.config["head"] != "blend" or not model.novelty:
        raise BertBlendError(
            f"{lacking}, and only a blend head that train made from 20 rows or more can do without. {fix}"
        )
    needs_rows = [*(set(changed) - _OPTIONS), *(name for name, given in others.items() if given is not None)]
    if needs_rows:
        raise BertBlendError(f"{lacking}, which an update with --{min(needs_rows).replace('_', '-')} needs. {fix}")
    if renames := [name for name in settings.rename or () if name in model.labels]:
        raise BertBlendError(f"{lacking}, so its own label {renames[0]!r} cannot be renamed. {fix}")
    read = _read(model, data, settings)
    rows = read.without_repeats()
    announce(*describe_rows(read, rows))
    # Rows that fit no label are not learnt. They score the model, also where it has no such answer.
    spellings = {NONE_OF_THESE, (model.other or "").casefold()} - {
        name.casefold() for name in model.labels if name != model.other
    }
    names = [name for name in rows.label_names if name.casefold() not in spellings or not model.task.exclusive]
    if not rows or (model.task.exclusive and set(rows.labels).isdisjoint(names)):
        raise BertBlendError(f"{read.source} has no row with a text and a label to learn. Check --text and --label.")
    other = model.other or (NONE_OF_THESE if len(names) < len(rows.label_names) else None)
    names += filter(None, [other])
    rows = replace(unknown_as_other(rows, names, other), label_names=names, soft_labels=rows.soft_targets(names))
    rows, repeats, cautions = grouped(rows)
    cautions += [Caution("doubtful_labels", doubt) for doubt in dict.fromkeys(read.doubts)]
    none = tests = rows.select([])
    if test is not None:
        options = ReadOptions(**settings.reading(), inherited=True)
        tests = unknown_as_other(read_like(test, options, rows.columns, rows.task, names, "test"), names, model.other)
    seen = seen_keys(model.folder)
    cautions += overlap_cautions(tests, np.append(rows.keys, seen))
    splits = Splits(rows, none, none, tests, False, cautions, True, repeats, other)
    announce("Updating: the folder has none of the earlier rows, so the new ones add to its head.")
    return TrainingData(rows, splits, Unlabelled([], 0, 0), seen, False, earlier=model)


class _Addition(NamedTuple):
    """What some rows add to the model."""

    linear: Linear  # from `_Learner.features` to calibrated logits
    detector: Detector


class _Learner:
    """Logits here are calibrated and standardised, and are for the old labels and then the new ones."""

    def __init__(self, model: PreTrainedModel, earlier: Predictor, splits: Splits, processes: Processes) -> None:
        """Have the model read all the new rows, which may include some that fit no label."""
        assert earlier.novelty
        config, rows = model.config, splits.train
        self._labels_after = [earlier.other] if earlier.other else []
        self.rows, self.detector, self.objective = rows, earlier.novelty, OBJECTIVES[earlier.task.problem_type]
        self.task = earlier.task
        self.names = without_label(rows, splits.other).label_names
        self.is_learnt = ~is_labelled(rows, splits.other)
        self._old = len(earlier.labels) - bool(earlier.other)
        self._mean: float = config.target_mean
        self._scale: float = config.target_scale

        def read(texts: Any) -> list[np.ndarray]:
            return processes.shared(lambda some: earlier.outputs(some, ["logits", "embeddings"]), texts)

        parts = in_steps("Reading the new rows", lambda texts: np.column_stack(read(texts)), rows.texts())
        logits, self.embeddings = np.split(np.concatenate(parts), [len(earlier.labels)], axis=1)
        anchors = torch.from_numpy(self.detector.examples())
        self.centre = anchors.mean(0)
        self.spread = float((anchors - self.centre).norm(dim=1).mean().clamp(min=1e-3))
        self.features = (torch.from_numpy(standardised(self.embeddings)) - self.centre) / self.spread
        old_logits = (torch.from_numpy(logits[:, : self._old]) - self._mean) / self._scale
        self.logits = self.widened(old_logits)

        # Only the last layer of an anchor is known. Its part of the head gives the direction of the anchor's logits.
        self._anchors = (anchors - self.centre) / self.spread
        width = model.model.head.gain.numel()
        weight = model.classifier.weight[: self._old, width - len(self.centre) : width].detach().cpu()
        guessed = self._anchors @ (weight * model.model.head.gain[-1, 1].cpu()).T
        bias = model.classifier.bias[: self._old].detach().cpu() / config.temperature
        guessed *= self.objective.spread(old_logits - bias) / (self.objective.spread(guessed) or 1)
        self._anchor_logits = self.widened(guessed + bias)
        self._anchor_values = F.pad(self.objective.probabilities(guessed + bias), (0, len(self.names) - self._old))

    def widened(self, old: Tensor) -> Tensor:
        """Add the new labels to [..., old labels]. They start at the mean where labels compete, and otherwise at 0."""
        start = old.mean(-1, keepdim=True) * self.task.exclusive
        return torch.cat([old, start.expand(*old.shape[:-1], len(self.names) - self._old)], -1)

    def fit(self, is_training: np.ndarray) -> _Addition:
        places = np.flatnonzero(is_training & self.is_learnt)
        rows = self.rows.select(places)
        values = (
            self.objective.as_floats(torch.from_numpy(rows.training_targets(self.names)), len(self.names))
            if rows
            else self.logits[:0]
        )
        weights = (
            torch.ones(len(rows)) if rows.weights is None else torch.from_numpy(rows.weights / rows.weights.mean())
        )
        targets = Targets.of(
            torch.cat([(values - self._mean) / self._scale, self._anchor_values]),
            F.pad(weights.float(), (0, len(self._anchors)), value=_ANCHOR_ROWS),
        )
        features, logits = (
            torch.cat([self.features[places], self._anchors]),
            torch.cat([self.logits[places], self._anchor_logits]),
        )
        topics = self.task.topics(rows.targets(self.names))
        return _Addition(
            fit_residual(features, logits, targets, self.objective),
            self.detector.extended(self.embeddings[places], topics),
        )

    def held_out(self, is_held: np.ndarray) -> np.ndarray:
        """Return [held rows, labels + 1] of logits in the model's units and novelty, as learnt from the other rows."""
        linear, detector = self.fit(~is_held)
        logits = (self.logits[is_held] + linear(self.features[is_held])) * self._scale + self._mean
        return np.column_stack([logits.numpy(), detector(self.embeddings[is_held])])

    @torch.no_grad()
    def add_to(self, model: PreTrainedModel) -> None:
        """Put what all the rows add into the model, whose label for texts that fit none stays the last."""
        linear, detector = self.fit(np.ones(len(self.rows), bool))
        config, layer, head = model.config, model.classifier, model.model.head
        weight, bias = self.widened(layer.weight[: self._old].T.cpu()), self.widened(layer.bias[: self._old].cpu())
        # The head's normalised vector is the standardised embedding times the root of its width.
        on_vector = linear.weight * config.temperature / (self.spread * len(self.centre) ** 0.5)
        weight[head.gain.numel() - len(self.centre) : head.gain.numel()] += on_vector / head.gain[-1, 1, :, None].cpu()
        bias += (head.centre[-1, 1].cpu() - self.centre * len(self.centre) ** 0.5) @ on_vector
        bias += linear.bias * config.temperature
        model.set_labels(
            self.names + self._labels_after,
            torch.cat([weight.T, layer.weight[self._old :].cpu()]),
            torch.cat([bias, layer.bias[self._old :].cpu()]),
        )
        model.keep_novelty(detector._asdict())


def _pooled(earlier: Evidence, new: Evidence, names: list[str]) -> Evidence:
    """Join the rows behind the earlier threshold with the new ones, which alone may have only some of the labels."""
    if not earlier["correct"]:
        return Evidence(confidence=[], correct=[])
    evidence = earlier | {"confidence": earlier["confidence"] + new["confidence"], "out_of_fold": True}
    evidence["correct"] = earlier["correct"] + new["correct"]
    evidence.pop("tuning_rows", None)
    if "floors" in evidence:
        evidence["floors"] = [floor | {"index": names.index(floor["label"])} for floor in evidence["floors"]]
    if "label_cuts" in evidence:  # a new label's answers all go to review
        added = len(names) - len(evidence["label_cuts"][0]["absent_below"])
        evidence["label_cuts"] = [
            cuts
            | {
                "present_from": cuts["present_from"] + [None] * added,
                "absent_below": cuts["absent_below"] + [0.0] * added,
            }
            for cuts in evidence["label_cuts"]
        ]
    return evidence


def learn_new_rows(data: TrainingData, settings: ClassifierSettings, processes: Processes) -> Assessment:
    """Add the new rows to a copy of the earlier model, which keeps its temperature, and score it."""
    earlier, rows = cast(Predictor, data.earlier), data.rows
    assert earlier.folder
    model = TorchBackend.load(earlier.folder).model.to(current_device())
    model.fold_statistics()
    learner = _Learner(model, earlier, data.splits, processes)
    learner.add_to(model)
    before = earlier.results()
    facts = cast(Results, {key: value for key, value in before.items() if key in _LASTING_RESULTS})
    facts["unlabelled"] = {"given": 0, "excluded": 0, "unlike": 0, "used": 0}
    fitted = Fitted(model, load_tokenizer(earlier.folder), before.get("settings", {"steps": 0}), [], False, [], facts)

    predictor, answered = fitted.predictor(), None
    evidence = Evidence(confidence=[], correct=[])
    is_scored = rows.is_fair() & ~np.isin(rows.keys, data.seen)
    if is_scored.sum() >= FEWEST_SCORED:
        outputs = cross_fit(learner.held_out, folds_of(rows, FOLDS, settings.seed))[is_scored]
        logits, novelty = outputs[:, :-1], outputs[:, -1]
        if predictor.other and predictor.boundary:
            logits = predictor.boundary.with_other(np.pad(logits, ((0, 0), (0, 1))), novelty)
        answered = answered_by(predictor, rows.select(np.flatnonzero(is_scored)), [logits, novelty])
        labelled = labelled_logits(logits, answered.rows, predictor.labels)
        evidence = Calibration.assemble(
            predictor.task, Scaling(), answered.judged, labelled, Goal(predictor.labels), None
        ).evidence
    evidence = _pooled(earlier.evidence(), evidence, predictor.labels)
    model.config.routing = routing_for(evidence, settings.target_precision) if predictor.task.routes else None
    return _assessed(fitted, data, answered, evidence)


def _assessed(fitted: Fitted, data: TrainingData, answered: Answered | None, evidence: Evidence) -> Assessment:
    predictor = fitted.predictor()
    counts = answered.rows.label_counts() if answered else {}
    lacking = [
        name
        for name in predictor.labels
        if predictor.task.has_classes and name != predictor.other and not counts.get(name)
    ]
    if has_test := bool(data.splits.test):
        test, cautions = rows_to_score(data.splits.test)
        answered = answered_by(predictor, test)
    elif not answered:
        cautions = [
            Caution("unscored", f"A score takes {FEWEST_SCORED} new rows that were drawn at random, or --test.")
        ]
    elif len(lacking) > _MOST_UNSCORED_LABELS * len(predictor.labels):
        is_right = Graded(answered.rows, answered.answers, predictor.labels).correct
        found = f"Out of fold, it is right on {is_right.sum():,} of the {len(is_right):,} new rows."
        text = f"They lack {len(lacking):,} of its {len(predictor.labels):,} labels, so only --test can score it."
        cautions = [Caution("unscored", f"{found} {text}")]
        answered = None
    else:
        text = "The scores are of the new rows alone, and a row that had trained the earlier model would flatter them."
        cautions = [Caution("new_rows_only", text)]
    scores = Scores({"metrics": {}, "routing": predictor.routing}, {}, [])
    if answered:
        scores = score_answers(predictor, answered, None, evidence, not has_test)
    scores.results["routing_evidence"] = evidence
    scores.cautions[:0] = cautions
    return Assessment(fitted, scores, answered)
