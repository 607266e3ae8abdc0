"""Distillation into linear students: the static table, and the heads of early exits.

Each is a ridge regression on the original's logits. The original knows its training rows' labels, so where those rows
judge a student, a copy of it is taught for each fold, by a linear probe that never saw that fold.
"""

import random
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..auto.augmentation import augment
from ..auto.frozen_features import FrozenEncoder
from ..auto.probe_data import ProbeData
from ..auto.settings import FitSettings
from ..base.errors import BertBlendError
from ..base.progress import tracking
from ..base.quiet import quiet_libraries
from ..base.texts import Text
from ..inference.bert_weights import Affine
from ..io.hub.revisions import pinned
from ..io.rows import LabelledRows
from ..io.unlabelled import sample_unlabelled
from ..training.linear_models import ridge
from ..training.linear_probe import chunked, fit_probe, stratified_folds
from ..training.targets import Targets
from .exit_thresholds import margins
from .source import EvaluationSet, ExportSource
from .static_table import StaticFeatures

_FOLDS = 4
_MOST_ROWS = 10_000  # labelled, and as many again unlabelled
_MOST_NUMBERS = 100_000_000  # in the labelled rows' features
_MOST_TOKENS = 300_000  # of unlabelled texts
# Augmented texts only make the others up to these.
_ENOUGH_TEXTS = 6000
_ENOUGH_TOKENS = 80_000
_AUGMENTED_A_ROW = 3
_SPARE_TEXTS = 300
_LABEL_LOGIT = 4.0  # stands for a label, where a fold has no teacher
_HEAD_PENALTY = 0.003  # for each text
# In place of a fold: a text that every student learns, and one that none does.
_ALWAYS, _NEVER = -1, -2

Features: TypeAlias = np.ndarray | sparse.csr_matrix
# It gives the original's logits for some texts and, if it can, their [texts, layers, 2, hidden].
Reader = Callable[[list[Text]], tuple[np.ndarray, Tensor | None]]


class Student(NamedTuple):
    linear: Affine
    held_out: np.ndarray  # its logits for the rows of the evaluation set


def _fit_head(features: np.ndarray, logits: np.ndarray) -> Affine:
    weight, bias = ridge(torch.from_numpy(features), Targets.of(torch.from_numpy(logits)), _HEAD_PENALTY * len(logits))
    return Affine(weight.numpy(), bias.numpy())


class Distillation:
    """The texts that linear students learn from, with their teachers' logits.

    Attributes:
        rows: A sample of the training rows. Their texts come first, then unlabelled ones, and then augmented ones.
        unlabelled: How many texts of `--unlabelled` are among them.
        evaluation: The set that was given, without any training rows beyond the sample.
    """

    def __init__(self, source: ExportSource, trained: LabelledRows, evaluation: EvaluationSet, read: Reader) -> None:
        self._source = source
        config = source.model.config
        trained.label_names = source.original.labels
        width = 2 * config.hidden_size * (config.num_hidden_layers + 1)
        self._data = ProbeData(trained, 0, min(_MOST_ROWS, _MOST_NUMBERS // width))
        self.rows = trained.select(self._data.places)
        self._gather_texts(trained, evaluation)
        self._logits, self._layers = read(self._texts)
        self.evaluation = evaluation
        self._fold_teachers = []
        if evaluation.is_out_of_fold:
            kept = np.flatnonzero(np.isin(evaluation.rows.keys, self.rows.keys))
            self.evaluation = evaluation.select(kept)
            frozen_layers = self._layers if source.is_frozen else self._layers_before_fine_tuning()
            self._fold_teachers = [self._fold_teacher(fold, frozen_layers) for fold in range(self._folds.max() + 1)]
        if source.original.other:  # a student's boundary gives that logit, so it learns one that never leads
            for logits in (self._logits, *(own for _, own in self._fold_teachers)):
                logits[:, -1] = logits[:, :-1].mean(1)

    def _gather_texts(self, trained: LabelledRows, evaluation: EvaluationSet) -> None:
        """Set the texts and the fold of each. Training rows beyond the sample count as unlabelled."""
        data = self._data
        encoder = self._source.original.encoder
        length = encoder.lengths(data.texts[:200]).clip(max=encoder.max_length).mean()
        most = min(_MOST_ROWS, int(_MOST_TOKENS / length))
        new = self._source.new  # they may score a student or set its threshold, so it must not learn their texts
        taken = {*self._source.seen_keys, *evaluation.rows.keys, *(new.keys if new else ())}
        unlabelled = sample_unlabelled(self._source.unlabelled, taken, most)
        self.unlabelled = len(unlabelled.texts)
        others = trained.select(np.setdiff1d(np.arange(len(trained)), data.places)[: most - self.unlabelled])
        self._texts = [*data.texts, *unlabelled.texts, *others.texts()]
        self._real = len(self._texts)

        row_folds = stratified_folds(data.targets, data.objective, _FOLDS).tolist()
        folds = row_folds + [_ALWAYS] * (self._real - len(row_folds))
        room = min(_ENOUGH_TEXTS, int(_ENOUGH_TOKENS / length)) - folds.count(_ALWAYS)
        count = max(min(room, _AUGMENTED_A_ROW * len(row_folds)), 0) // _FOLDS
        for fold in sorted(set(row_folds)):  # an augmented text has the fold of the rows that it is made from
            members = [text for text, own in zip(data.texts, row_folds, strict=True) if own == fold]
            self._texts += augment(members, count, random.Random(fold))
            folds += [fold] * count
        spare = augment(data.texts, _SPARE_TEXTS, random.Random(_FOLDS))
        self._texts += spare if evaluation.is_out_of_fold else evaluation.rows.texts()
        self._folds = np.array(folds + [_NEVER] * (len(self._texts) - len(folds)))

    def _layers_before_fine_tuning(self) -> Tensor | None:
        """Read the texts with the published encoder that the original began from, if it can be loaded."""
        original = self._source.original
        if not (name := original.config.get("encoder_name")):
            return None
        try:
            with quiet_libraries():
                name = pinned(name, original.config.get("encoder_revision"))
                encoder = FrozenEncoder.load(name, self.rows, FitSettings(max_length=original.encoder.max_length))
        except BertBlendError:
            return None
        return encoder.layers(self._texts, "Reading with the frozen encoder")

    def _fold_teacher(self, fold: int, frozen_layers: Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the indexes of the texts that a fold's student learns, and their logits."""
        data = self._data
        taught = np.flatnonzero(~np.isin(self._folds, [fold, _NEVER]))
        labelled = torch.from_numpy(taught[taught < len(self.rows)])
        targets = data.targets[labelled]
        if frozen_layers is None:
            values = targets.values.numpy()
            logits = _LABEL_LOGIT * (2 * values - 1) if data.task.routes else values * data.scale + data.mean
            return labelled.numpy(), logits
        probe = fit_probe(frozen_layers[labelled].float(), targets, data.objective)
        return taught, data.to_model_logits(chunked(probe, frozen_layers), data.targets)[taught]

    def _teach(self, title: str, features: Features, fit: Callable[[Features, np.ndarray], Affine]) -> Student:
        is_spare = self._folds == _NEVER
        fold_logits = []
        with tracking(title, len(self._fold_teachers) + 1, "fits") as advance:
            for taught, logits in self._fold_teachers:
                fold_logits.append(fit(features[taught], logits)(features))
                advance(1)
            linear = fit(features[~is_spare], self._logits[~is_spare])
            advance(1)
        own = linear(features[is_spare])
        if not fold_logits:
            return Student(linear, own)

        # Thresholds are set on the folds' students, which had other teachers. So this one is put on their scale.
        theirs = np.concatenate([logits[is_spare] for logits in fold_logits])
        if self._data.task.exclusive:
            linear = linear.rescaled(margins(theirs, None).mean() / max(margins(own, None).mean(), 1e-6))
        elif self._data.task.routes:
            scale = theirs.std(0) / own.std(0).clip(min=1e-6)
            linear = linear.rescaled(scale, theirs.mean(0) - scale * own.mean(0))
        place_of = {key: place for place, key in enumerate(self.rows.keys.tolist())}
        places = [place_of[key] for key in self.evaluation.rows.keys.tolist()]
        return Student(linear, np.array([fold_logits[self._folds[place]][place] for place in places]))

    def teach_table(self) -> tuple[StaticFeatures, Student]:
        """Distil the original into a linear model of tokens and token pairs."""
        encoder = self._source.original.encoder
        ids = encoder.ids(self._texts)
        embeddings = self._source.model.get_input_embeddings().weight.detach().float().numpy()
        features = StaticFeatures(ids[: self._real], embeddings, encoder.max_length)
        return features, self._teach("Fitting the static table", features(ids), features.fit)

    def summaries(self, depth: int) -> np.ndarray:
        """Return the [texts, 2, hidden] that the reader gave for one layer."""
        return cast(Tensor, self._layers)[:, depth].float().numpy()

    def teach_head(self, depth: int) -> Student:
        """Distil the original into a linear model of one layer's summaries."""
        return self._teach("Fitting an early exit", self.summaries(depth).reshape(len(self._texts), -1), _fit_head)
