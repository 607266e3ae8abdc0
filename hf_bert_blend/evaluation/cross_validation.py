"""Out-of-fold logits for the training rows, at under half the cost of a fit. docs/trust.md gives the reasons.

A frozen model's probe is simply cross-validated. A fine-tuned model gets one hold-out refit, whose answers are stacked
with those of that probe.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.rows import LabelledRows
from ..data.splits import hold_out
from ..devices import current_device
from ..errors import BertBlendError
from ..progress import announce
from ..recipe import current_recipe
from ..training.fit import refit
from ..training.fitted import Fitted
from ..training.frozen_features import FrozenEncoder
from ..training.initial_model import initial_model
from ..training.linear_probe import BASIS_ROWS, Probe, chunked, fit_probe, principal_basis
from ..training.planning import Plan, make_plan
from ..training.probe_data import ProbeData
from ..training.processes import Processes
from ..training.run_context import RunContext
from ..training.settings import FitSettings
from ..training.stacking import stack, stacking_weights
from .calibration import LabelledLogits

_CHUNK_ROWS = 2000


class RowLogits(NamedTuple):
    """Logits for some of the training rows."""

    places: np.ndarray  # [some], indexes in the training rows
    logits: np.ndarray  # [some, outputs], as the shipped model would give them

    def where(self, kept: np.ndarray) -> "RowLogits":
        return RowLogits(self.places[kept], self.logits[kept])

    def filled_from(self, other: "RowLogits") -> "RowLogits":
        """With `other`'s for the rows that these lack."""
        rest = other.where(~np.isin(other.places, self.places))
        return RowLogits(np.concatenate([self.places, rest.places]), np.concatenate([self.logits, rest.logits]))

    def labelled(self, rows: LabelledRows) -> LabelledLogits:
        return LabelledLogits.of(self.logits, rows.select(self.places), rows.label_names)


class OutOfFoldLogits(NamedTuple):
    for_temperature: RowLogits  # on the scale of the shipped model's own logits
    for_scores: RowLogits  # the closest in accuracy to the shipped model
    for_routing: RowLogits  # all that are no better than the shipped model's
    for_label_issues: RowLogits  # every row's
    learning_curve: list[list[float]]  # pairs of rows and the headline metric, with the encoder frozen
    understates: bool = False  # the refit stands alone, and it saw fewer rows than the shipped model

    def only(self, is_kept: np.ndarray) -> "OutOfFoldLogits":
        """`is_kept` has a flag for each training row."""
        temperature, scores, routing, issues = (part.where(is_kept[part.places]) for part in self[:4])
        return self._replace(
            for_temperature=temperature, for_scores=scores, for_routing=routing, for_label_issues=issues
        )


@torch.enable_grad()
def _cross_val_logits(probe: Probe, components: Tensor, data: ProbeData, folds: int, training_folds: int) -> Tensor:
    """[rows, outputs]: each fold's logits from the probe's linear model, refitted on `training_folds` of the others.

    A label's only row is included, though it cannot be right. It stands for new rows with a label that these lack.
    """
    fold_of = data.objective.folds(data.targets, folds)
    folds = int(fold_of.max()) + 1  # there may be fewer groups than that
    logits = torch.empty_like(data.targets.values)
    for fold in range(folds):
        held = fold_of == fold
        training = ~held & ((fold_of - fold - 1) % folds < training_folds)
        linear = probe.fit(components[training], data.targets[training])
        logits[held] = probe.held_out.scale * linear(components[held])
        logits[held] += data.objective.prior_logits(data.targets[training])
    return logits


class _Estimator:
    """The steps of `out_of_fold_logits`, which share the plan and the conversion between the two kinds of logits."""

    def __init__(self, plan: Plan, class_weights: list[float] | None) -> None:
        self.plan = plan
        self.data = plan.data
        self.as_model = partial(plan.data.to_model_logits, class_weights=class_weights)
        self.as_probe = partial(plan.data.to_probe_logits, class_weights=class_weights)

    def _indexes(self, part: RowLogits) -> Tensor:
        """Its rows' indexes in the probe's data, which must hold all the training rows."""
        return torch.from_numpy(np.argsort(self.data.places)[part.places])

    def score(self, part: RowLogits) -> float:
        return self.data.score(self._indexes(part), self.as_probe(part.logits))

    def cross_validate_probe(self) -> tuple[RowLogits, list[list[float]]]:
        """With the learning curve, from a quarter, a half and nearly all of the rows."""
        probe = self.plan.shipped.probe
        features = chunked(probe.features, self.plan.shipped.layers)
        components = features @ principal_basis(features[:BASIS_ROWS])
        count = len(features)
        most_folds = 10 if count <= BASIS_ROWS else 5
        curve = []
        for folds, training_folds in ((4, 1), (4, 2), (most_folds, most_folds - 1)):
            logits = _cross_val_logits(probe, components, self.data, folds, training_folds)
            curve.append([round(count * training_folds / folds), self.data.score(torch.arange(count), logits)])
        return RowLogits(self.data.places, self.as_model(logits)), curve

    def probe_other_rows(self, places: np.ndarray, settings: FitSettings) -> RowLogits:
        """The probe learnt from a sample, so its answers for the other rows are out of fold as they are."""
        initial = initial_model(self.plan.encoder, self.data.rows, settings)
        initial.model.to(current_device())
        frozen = FrozenEncoder(initial)
        logits = [
            chunked(self.plan.shipped.probe, frozen.layers(self.data.rows.select(chunk).texts(), "Checking the labels"))
            for chunk in np.array_split(places, len(places) // _CHUNK_ROWS + 1)
        ]
        return RowLogits(places, self.as_model(torch.cat(logits)))

    def stack_with_probe(self, frozen: RowLogits, refitted: RowLogits) -> tuple[RowLogits, RowLogits]:
        """On the rows that both have: the probe's logits, and the two stacked."""
        places, in_frozen, in_refitted = np.intersect1d(frozen.places, refitted.places, return_indices=True)
        alone = frozen.where(in_frozen)
        members = [self.as_probe(alone.logits), self.as_probe(refitted.logits[in_refitted])]
        prior = self.data.objective.prior_logits(self.data.targets)
        weights = stacking_weights(members, self.data.targets[self._indexes(alone)], prior, self.data.objective)
        return alone, RowLogits(places, self.as_model(stack(members, weights, prior)))

    def refit_keeps_up(self, refitted: RowLogits, settings: FitSettings) -> bool:
        """Whether the refit does as well as a probe on the same rows, which makes the probe a fair lower bound."""
        layers = self.plan.shipped.layers
        held = self._indexes(refitted)
        training = ~torch.isin(torch.arange(len(layers)), held)
        probe = fit_probe(layers[training].float(), self.data.targets[training], self.data.objective)
        gain = self.score(refitted) - self.data.score(held, chunked(probe, layers[held]))
        # A warm start begins as that probe, so there only a loss beyond the noise of these rows counts against it.
        is_warm = settings.head == "blend" and not settings.max_layers
        return gain >= (-(len(held) ** -0.5) if is_warm else 0)


def _refit_logits(fitted: Fitted, rows: LabelledRows, settings: FitSettings, processes: Processes) -> RowLogits:
    share = current_recipe().refit_share
    announce(f"Training again on {share:.0%} of the rows, to judge the model on the others.")
    training, held = hold_out(rows, round((1 - share) * len(rows)), settings.seed)
    if len(set(held.fold_groups())) < 2 or len(set(training.fold_groups())) < 2:
        raise BertBlendError(
            "The groups are too few, or too tied to the labels, for a fine-tuned model to be judged on some of them. "
            "Give more groups, or --epochs 0, or both --test and --validation."
        )
    predictor = refit(fitted, training, share, settings, processes).predictor()
    return RowLogits(np.flatnonzero(np.isin(rows.places, held.places)), processes.logits(predictor, held.texts()))


def out_of_fold_logits(
    fitted: Fitted, rows: LabelledRows, settings: FitSettings, processes: Processes, may_refit: bool
) -> OutOfFoldLogits:
    """Estimate what `fitted` would say of its own training `rows`, had it not seen them.

    Without `may_refit`, only the label issues and the learning curve are of use for a fine-tuned model.
    """
    recipe = current_recipe()
    frozen_settings = replace(settings, encoder=fitted.source, teacher=None, max_layers=None)
    language = str(fitted.facts["language"])
    plan = fitted.plan or processes.on_main(
        lambda: make_plan(ProbeData(rows, settings.seed), [], language, frozen_settings, RunContext(processes))
    )
    estimator = _Estimator(plan, fitted.model.config.class_weights)
    frozen, curve = processes.on_main(estimator.cross_validate_probe)
    probe_saw_all = len(plan.data.places) == len(rows)
    found = OutOfFoldLogits(frozen, frozen, frozen, frozen, curve)

    if may_refit and (fitted.is_fine_tuned or not probe_saw_all):
        refitted = _refit_logits(fitted, rows, settings, processes)
        growth = recipe.refit_logit_growth if plan.data.task.routes else 1
        grown = refitted._replace(logits=refitted.logits * growth)
        if probe_saw_all and processes.on_main(lambda: estimator.refit_keeps_up(refitted, settings)):
            alone, stacked = estimator.stack_with_probe(frozen, refitted)
            every = stacked.filled_from(frozen)
            is_better = estimator.score(stacked) - estimator.score(alone) > recipe.refit_worthwhile_gain
            found = OutOfFoldLogits(grown, stacked if is_better else every, every, every, curve)
        else:
            every = frozen if probe_saw_all else refitted.filled_from(frozen)
            found = OutOfFoldLogits(grown, refitted, refitted, every, curve, understates=True)

    rest = np.setdiff1d(np.arange(len(rows)), np.concatenate([plan.data.places, found.for_label_issues.places]))
    if len(rest):
        others = processes.on_main(lambda: estimator.probe_other_rows(rest, frozen_settings))
        found = found._replace(for_label_issues=found.for_label_issues.filled_from(others))
    return found
