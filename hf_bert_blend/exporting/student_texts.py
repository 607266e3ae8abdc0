"""The texts that a cheaper model is distilled on, in folds that let it be judged on rows that it never saw."""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..auto.augmentation import augment
from ..auto.frozen_features import FrozenEncoder
from ..auto.probe_data import ProbeData
from ..auto.settings import FitSettings
from ..base.errors import BertBlendError
from ..base.folds import cross_fit
from ..base.quiet import quiet_libraries
from ..base.texts import Text
from ..inference.predictor import Predictor
from ..io.hub.revisions import pinned
from ..io.rows import LabelledRows
from ..training.linear_probe import chunked, fit_probe

MOST_UNLABELLED = 10_000
_FOLDS = 4
_MOST_ROWS = 10_000
_MOST_NUMBERS = 100_000_000
_MOST_TOKENS = 300_000  # of unlabelled texts
# Augmented texts only make the others up to these.
_ENOUGH_TEXTS = 6000
_ENOUGH_TOKENS = 80_000
_AUGMENTED_A_ROW = 3


class Fold(NamedTuple):
    is_training: Tensor  # [texts]
    logits: Tensor | None  # [texts, outputs], as a probe gives them, from a teacher that never saw the held rows


def is_frozen(model: Predictor) -> bool:
    """Whether its encoder was left as it was."""
    return model.results().get("settings", {}).get("steps") == 0


class StudentTexts:
    """The labelled rows of `data`, then unlabelled texts, and then augmented ones.

    Attributes:
        real: How many of `texts` are not augmented.
        unlabelled: How many of those that were given it holds.
    """

    def __init__(self, teacher: Predictor, rows: LabelledRows, unlabelled: list[Text]) -> None:
        """`rows` trained the teacher. Those beyond a probe's memory count as unlabelled."""
        rows.label_names = teacher.labels
        self.teacher = teacher
        shape = teacher.config["text_config"]
        width = 2 * shape.get("hidden_size", 768) * (shape.get("num_hidden_layers", 12) + 1)
        self.data = data = ProbeData(rows, 0, min(_MOST_ROWS, _MOST_NUMBERS // width))
        length = teacher.encoder.lengths(data.texts[:200]).clip(max=teacher.encoder.max_length).mean()
        most = min(MOST_UNLABELLED, int(_MOST_TOKENS / length))
        others = rows.select(np.setdiff1d(np.arange(len(rows)), data.places)[:most]).texts()
        self.unlabelled = min(len(unlabelled), most)
        self.texts = [*data.texts, *[*unlabelled, *others][:most]]
        self.real = len(self.texts)

        own = data.objective.folds(data.targets, _FOLDS).tolist()
        # An augmented text has the fold of the rows that it was made from, and an unlabelled one none.
        folds = [*own, *[-1] * (self.real - len(own))]
        room = min(_ENOUGH_TEXTS, int(_ENOUGH_TOKENS / length)) - folds.count(-1)
        each = max(min(room, _AUGMENTED_A_ROW * len(own)), 0) // _FOLDS
        for fold in sorted(set(own)):
            members = [text for text, found in zip(data.texts, own, strict=True) if found == fold]
            self.texts += augment(members, each, random.Random(fold))
            folds += [fold] * each
        self._fold_of = torch.tensor(folds)

    def before_fine_tuning(self) -> Tensor | None:
        """[texts, layers, 2, hidden], if the published encoder that the teacher began from can be loaded."""
        with suppress(BertBlendError), quiet_libraries():
            if name := self.teacher.config.get("encoder_name"):
                name = pinned(name, self.teacher.config.get("encoder_revision"))
                settings = FitSettings(max_length=self.teacher.encoder.max_length)
                encoder = FrozenEncoder.load(name, self.data.rows, settings)
                return encoder.layers(self.texts, "Reading with the frozen encoder")
        return None

    def folds(self, frozen_layers: Tensor | None) -> dict[int, Fold]:
        """The full model would betray a held-out row's label, so each fold gets a frozen teacher that never saw it.

        Args:
            frozen_layers: [texts, layers, 2, hidden], from an encoder that saw no label. Without them, a fold has only
                its labels.
        """
        data = self.data
        count = len(data.texts)
        folds = {}
        for fold in self._fold_of[:count].unique().tolist():
            is_training = self._fold_of != fold
            rows = is_training[:count].nonzero()[:, 0]
            if frozen_layers is None:
                is_training[count:] = False
                folds[fold] = Fold(is_training, None)
            else:
                teacher = fit_probe(frozen_layers[rows].float(), data.targets[rows], data.objective)
                folds[fold] = Fold(is_training, chunked(teacher, frozen_layers))
        return folds

    def held_out(self, folds: dict[int, Fold], fit_and_predict: Callable[[Fold, np.ndarray], ArrayLike]) -> Tensor:
        """Cross-fit a student, which is given a fold and the indexes of the labelled rows that it is to answer."""
        own = self._fold_of[: len(self.data.texts)].numpy()
        return torch.from_numpy(cross_fit(lambda held: fit_and_predict(folds[own[held][0]], np.flatnonzero(held)), own))
