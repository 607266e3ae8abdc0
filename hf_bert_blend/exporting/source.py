"""The model that is exported, the rows that an export can learn from, and the one rule for which rows judge it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedModel

from ..base.cautions import Caution
from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.texts import Text
from ..inference.calibrating import labelled_logits
from ..inference.kept_rows import kept_rows, kept_training, out_of_fold_by_key, seen_keys
from ..inference.predictor import Predictor
from ..inference.scoring import rows_for, rows_to_score
from ..io.joining import joined
from ..io.options import ReadOptions
from ..io.reading import read_texts
from ..io.rows import LabelledRows
from ..io.splits import apart_from, known_only
from ..io.unlabelled import sample_unlabelled
from .settings import ExportSettings

ENOUGH_ROWS = 300  # to judge an export, however many more another set has
MOST_TEXTS = 50_000  # that a student learns from
_MOST_GIVEN_ROWS = 5000


class EvaluationSet(NamedTuple):
    """Labelled rows that judge an export. Some may have a label that the model lacks."""

    rows: LabelledRows
    logits: np.ndarray  # the original's, calibrated
    novelty: np.ndarray  # the original's. It is NaN where that is not known
    is_out_of_fold: bool  # if so, they are training rows, and the logits come from copies that did not learn them
    cautions: Sequence[Caution] = ()

    def select(self, places: np.ndarray) -> "EvaluationSet":
        return self._replace(rows=self.rows.select(places), logits=self.logits[places], novelty=self.novelty[places])


class ExportSource:
    """A trained model, with the rows of its folder and of the command.

    Attributes:
        trained: The training rows that the folder keeps.
        given: The rows of `--data`.
        validation: The rows that the folder keeps from `--validation` or `calibrate`.
        new: Rows that did not train the model: those of `--data`, or the folder's validation rows.
        out_of_fold: The training rows for which the folder keeps out-of-fold logits.
        unlabelled: A sample of the texts of `--unlabelled`.
    """

    def __init__(self, original: Predictor, model: PreTrainedModel, settings: ExportSettings) -> None:
        self.original = original
        self.model = model
        self.settings = settings
        self.training_settings = original.results().get("settings", {})
        self.is_frozen = self.training_settings.get("steps") == 0
        self.seen_keys = seen_keys(original.folder)
        self.trained = kept_training(original)
        self.out_of_fold = self._out_of_fold()

        self.given = None if settings.data is None else rows_for(original, settings.data, settings, "validation")
        self._unseen = self.given and apart_from(self.given, self.seen_keys).sample(_MOST_GIVEN_ROWS)
        kept = (kept_rows(original.folder, name, original.task.name) for name in ("tuning", "certifying"))
        validation = [rows for rows in kept if rows]
        self.validation = joined(validation) if validation else None
        self.new = self._best(self._unseen, self.validation)

        self.unlabelled: list[Text] = []
        if settings.unlabelled is not None:
            options = ReadOptions(**settings.reading(), inherited=True)
            texts = read_texts(settings.unlabelled, options, original.config.get("columns"))
            self.unlabelled = sample_unlabelled(texts, set(), MOST_TEXTS).texts

    def _out_of_fold(self) -> EvaluationSet | None:
        original = self.original
        by_key = out_of_fold_by_key(original.folder)
        rows = self.trained and self.trained.select(np.flatnonzero(np.isin(self.trained.keys, list(by_key))))
        if not rows or (original.task.routes and not original.routing):  # further training clears it, and voids them
            return None
        logits = np.array([by_key[key] for key in rows.keys.tolist()])
        novelty = out_of_fold_by_key(original.folder, "novelty")
        # With a boundary, the logits must be on the scale that it is for.
        temperature = original.config["temperature"]
        if not original.boundary:
            temperature = labelled_logits(logits, rows, original.labels).scaling(original.task).temperature
        scores = np.array([novelty[key] for key in rows.keys.tolist()])
        return EvaluationSet(rows, logits / temperature, scores, is_out_of_fold=True)

    def _best(self, *candidates: LabelledRows | None) -> LabelledRows | None:
        """Return the first set with `ENOUGH_ROWS` that were drawn at random, or else the set with the most."""
        usable = [rows for rows in candidates if rows and known_only(rows, self.original.labels)]
        return max(usable, key=lambda rows: min(len(rows.fair()), ENOUGH_ROWS), default=None)

    def evaluation_set(self, flag: str) -> EvaluationSet:
        """Choose among `--data`, the validation rows and the out-of-fold predictions. `flag` names the form."""
        rows = self._best(self.new, self.out_of_fold.rows if self.out_of_fold else None)
        if rows is None:
            raise BertBlendError(
                f"{flag} must be checked on real rows. Give labelled ones, not trained on, with --data."
            )
        if self.given and rows is not self._unseen:
            announce(f"--data was not used to measure the loss: it has under {ENOUGH_ROWS} new rows drawn at random.")
        if self.out_of_fold and rows is self.out_of_fold.rows:
            return self.out_of_fold
        rows, cautions = rows_to_score(rows)
        logits, novelty = self.original.logits_and_novelty(rows.texts())
        return EvaluationSet(rows, logits, novelty, is_out_of_fold=False, cautions=cautions)
