"""The copies that judge fine-tuning: each is trained without some rows, and answers those.

Where fine-tuning was not asked for they come first, as a trial that ends as soon as it shows no gain. If it pays, they
become the model: the frozen model of all the rows, plus the mean of what training changed in each copy (Wortsman et al.
2022; Ilharco et al. 2023). A single copy then has a last epoch, in which the rows that it lacked join the others.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from transformers import PreTrainedModel

from ..base.progress import announce, notes_muted
from ..base.quiet import quiet_libraries
from ..base.tasks import task_of
from ..io.rows import LabelledRows
from ..training.linear_models import Linear
from ..training.linear_probe import on_features
from ..training.objectives import OBJECTIVES
from .fit import carry_out, starting_model, take_frozen_head
from .fitted import Fitted
from .frozen_model import fit_frozen
from .initial_model import InitialModel
from .novelty import distances_from, embedder
from .run_context import RunContext
from .settings import FitSettings

FOLDS = 5
_JUDGED_ROWS = 400  # that the copies must judge between them. The best effort judges all
_JUDGED_SHARE = 0.9  # of those. The rest are not worth one more copy
_MOST_HELD_ROWS = 1000  # by a copy that becomes the model
_LAST_EPOCH_RATE = 0.5  # of the schedule's
_SCALING_ROWS = 200


class Interrupted(Exception):
    """Ctrl-C stopped the training of this model."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted


def copies_work(rows: int, settings: FitSettings) -> float:
    """Estimate how many times a run on all the rows the copies will take."""
    share = 1 if settings.effort == "best" else min(_JUDGED_ROWS / rows, 1)
    return math.ceil(_JUDGED_SHARE * share * FOLDS) * (1 - 1 / FOLDS)


@torch.no_grad()
def _linear_head(model: PreTrainedModel) -> Linear:
    """Return a `blend` head as a map of the layers, before its own centre and gain."""
    head = model.model.head
    weight = (model.classifier.weight * head.gain.flatten()).T
    return Linear(weight, model.classifier.bias - head.centre.flatten() @ weight).to(torch.device("cpu"))


@torch.no_grad()
def _add_to_head(model: PreTrainedModel, change: Linear) -> None:
    head = model.model.head
    weight, bias = on_features(change.to(model.device), head.centre, head.gain)
    model.classifier.weight += weight.T
    model.classifier.bias += bias


@torch.no_grad()
def _move_encoder_towards(model: PreTrainedModel, other: PreTrainedModel, share: float) -> None:
    for own, theirs in zip(model.model.encoder.parameters(), other.model.encoder.parameters(), strict=True):
        own.lerp_(theirs, share)


@dataclass
class Copies:
    """Those of `fitted`, which is still frozen if it `awaits_trial`."""

    fitted: Fitted
    other_rows: LabelledRows  # that fit no label
    settings: FitSettings
    context: RunContext
    _mean: Fitted | None = None  # in a trial: the first copy, with the mean of the encoders so far
    _head_changes: Linear | None = None  # in a trial: the sum of what training has added to the copies' heads
    _count: int = 0

    @property
    def _rows(self) -> LabelledRows:
        return self.fitted.made_from().features.data.rows

    def held_out(self, folds: np.ndarray, eval_mask: np.ndarray) -> np.ndarray:
        """Return the copy that lacks each row, or -1: one for each fold, until enough rows are judged."""
        judged = np.bincount(folds, eval_mask).cumsum()
        wanted = judged[-1] if self.settings.effort == "best" else min(_JUDGED_ROWS, judged[-1])
        folds = np.where(folds <= np.searchsorted(judged, _JUDGED_SHARE * wanted), folds, -1)
        if self.fitted.awaits_trial and judged[0] > _MOST_HELD_ROWS:
            _, group, sizes = np.unique(self._rows.fold_groups()[folds == 0], return_inverse=True, return_counts=True)
            order = np.random.default_rng(self.settings.seed).permutation(len(sizes))
            # Whole groups are taken until there are rows enough.
            taken = order[sizes[order].cumsum() - sizes[order] < _MOST_HELD_ROWS]
            folds[folds == 0] = np.where(np.isin(group, taken), 0, -1)
        return folds

    def _trained(self, is_held: np.ndarray, count: int) -> Fitted:
        """Train the next of `count` copies, with the same encoder and schedule."""
        plan, processes = self.fitted.made_from(), self.context.processes
        features = replace(plan.features.only(plan.frozen.source), cues=None)
        # Together the copies read the unlabelled texts at most twice.
        texts = round(len(features.texts) * min(1 - 1 / FOLDS, 2 / count))
        rows = self._rows.select(np.flatnonzero(~is_held))
        depth = self.settings.max_layers and self.fitted.model.config.num_hidden_layers
        schedule, context = plan.schedule, RunContext(processes, is_copy=True)
        if is_trial := self.fitted.awaits_trial:
            schedule = schedule._replace(epochs=schedule.epochs - (count == 1))
            later = count - 1 or len(is_held) / len(rows) / schedule.epochs
            context = replace(self.context.within(f"copy-{self._count}"), later_work=later, is_copy=True)
        # Rows in another order make the copies' mistakes differ, which their mean gains by.
        settings = replace(self.settings, max_layers=depth, seed=(self.settings.seed + is_trial * self._count) % 2**32)
        with nullcontext() if is_trial and not self._count else notes_muted(), quiet_libraries():
            frozen = processes.on_main(lambda: fit_frozen(features, ~is_held, texts))
            plan = plan._replace(frozen=frozen, schedule=schedule)
            initial = starting_model(plan, settings)
            before = _linear_head(initial.model) if is_trial else None
            copy = self._checked(carry_out(plan, rows, rows.select([]), settings, context, initial))
        if before:
            change = _linear_head(copy.model).plus(before.scaled(-1))
            self._head_changes = self._head_changes.plus(change) if self._head_changes else change
        return copy

    def _checked(self, copy: Fitted) -> Fitted:
        """Give a copy what only the whole fit knows, and stop if it was interrupted."""
        copy = replace(copy, facts=self.fitted.facts, cautions=self.fitted.cautions)
        if copy.interrupted:
            raise Interrupted(copy)
        return copy

    def answers(self, is_held: np.ndarray, count: int) -> np.ndarray:
        """Train the next copy, and return [held rows, outputs + 1]: logits, and the distance from its centres."""
        doing = "Trying fine-tuning" if self.fitted.awaits_trial else "Training again"
        announce(f"{doing} without some rows, to judge the model on those ({self._count + 1} of {count}).")
        copy, processes = self._trained(is_held, count), self.context.processes
        held, learnt = (self._rows.select(np.flatnonzero(mask)) for mask in (is_held, ~is_held))
        with copy.keeping_lower_states():
            logits, embeddings = processes.shared(
                partial(copy.predictor().outputs, names=["logits", "embeddings"]), held.texts()
            )
        distances = distances_from(embedder(copy, processes), learnt, self.other_rows, embeddings)
        self._count += 1
        if self._mean:
            _move_encoder_towards(self._mean.model, copy.model, 1 / self._count)
        elif self.fitted.awaits_trial:
            self._mean, self.fitted.history = copy, copy.history  # the report shows it, even if the trial is lost
        if copy is not self._mean:
            copy.drop_weights()
        return np.column_stack([logits, distances])

    def discard(self) -> None:
        if self._mean:
            self._mean.drop_weights()

    def as_one_model(self) -> Fitted:
        """Return the model that the trial's copies become."""
        assert self._mean and self._head_changes
        plan, copy, rows = self.fitted.made_from(), self._mean, self._rows
        processes, sample = self.context.processes, rows.sample(_SCALING_ROWS).texts()
        before = processes.logits(copy.predictor(), sample) if self._count == 1 else None
        # The mean of the heads themselves would be worse than the frozen model's, where a label has only a few rows.
        take_frozen_head(copy.model, plan, self.settings)
        _add_to_head(copy.model, self._head_changes.scaled(1 / self._count))
        if before is None:
            return replace(
                copy, plan=plan, settings=copy.settings | {"copies": self._count, "seed": self.settings.seed}
            )
        announce("That pays, so all the rows now train it for a last epoch.")
        rate, head_rate = plan.schedule.rate, plan.schedule.head_rate
        schedule = plan.schedule._replace(
            epochs=1, rate=_LAST_EPOCH_RATE * rate, head_rate=head_rate and _LAST_EPOCH_RATE * head_rate
        )
        context = replace(self.context.within("copy-1"), later_work=0, is_copy=True)
        initial = InitialModel(copy.model, copy.tokenizer, 0, [])
        with notes_muted(), quiet_libraries():
            last = self._checked(
                carry_out(plan._replace(schedule=schedule), rows, rows.select([]), self.settings, context, initial)
            )
        _match_spread(last.model, processes.logits(last.predictor(), sample), before)
        totals = {name: copy.settings[name] + last.settings[name] for name in ("epochs", "steps")}
        return replace(last, plan=plan, settings=copy.settings | totals, history=copy.history)


@torch.no_grad()
def _match_spread(model: PreTrainedModel, own: np.ndarray, wanted: np.ndarray) -> None:
    """Take back the sureness that more training gave a model, since it is calibrated on its copy's answers."""
    objective = OBJECTIVES[model.config.problem_type]
    if task_of(objective.problem_type).routes:
        factor = objective.spread(torch.from_numpy(wanted)) / (objective.spread(torch.from_numpy(own)) or 1)
        for values in (model.classifier.weight, model.classifier.bias):
            values.mul_(factor)
