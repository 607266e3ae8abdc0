"""A prediction for each training row from a model that never saw its label, at under half the cost of a fit.

A frozen head is simply cross-validated. A fine-tuned model is rehearsed once on part of the rows, and judged on the
others together with that head, which has seen nine tenths of them. docs/trust.md gives the reasons.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.rows import LabelledRows
from ..data.splits import hold_out
from ..devices import current_device
from ..encoders.frozen import Frozen
from ..encoders.ranking import Examples
from ..encoders.starting import starting_model
from ..settings.learning import FitSettings
from ..training.probe import BASIS_ROWS, fit_probe, predict_in_turn, principal_basis
from ..training.processes import Processes
from ..training.teacher import in_steps, member_weights, mixed
from .fit import rehearse
from .fitted import Fitted
from .planning import Plan, plan_for

REHEARSED_SHARE = 0.45
# With more rows and more steps, the shipped model's logits come out this much larger than its rehearsal's.
_GROWTH = 1.1
_WORTHWHILE_GAIN, _STEP_ROWS = 0.01, 2000


class Part(NamedTuple):
    places: np.ndarray  # in the training rows
    logits: np.ndarray  # as the shipped model would give them

    def where(self, kept: np.ndarray) -> "Part":
        return Part(self.places[kept], self.logits[kept])

    def filled_from(self, other: "Part") -> "Part":
        rest = other.where(~np.isin(other.places, self.places))
        return Part(*(np.concatenate(both) for both in zip(self, rest, strict=True)))


class HeldOut(NamedTuple):
    raw: Part  # on the scale of the shipped model's own logits, for its temperature
    scored: Part  # the closest in accuracy to the shipped model
    routed: Part  # all that are no better than the shipped model's
    every: Part  # for finding wrong labels
    curve: list[list[float]]  # [rows, the task's headline metric], with the encoder frozen
    understates: bool = False  # the rehearsal stands alone


class _Units:
    """Between a model's logits and a probe's, which are in standard units and have the whole base rates."""

    def __init__(self, examples: Examples, fitted: Fitted) -> None:
        objective, weights = examples.objective, fitted.model.config.class_weights
        self.base_rates = objective.base_rates(examples.targets)
        bias = objective.starting_bias(self.base_rates, None if weights is None else torch.tensor(weights))
        self.shift, self.mean, self.scale = bias - self.base_rates, examples.mean, examples.scale

    def of_model(self, logits: Tensor) -> np.ndarray:
        return ((logits + self.shift) * self.scale + self.mean).numpy()

    def of_probe(self, logits: np.ndarray) -> Tensor:
        return (torch.from_numpy(logits) - self.mean) / self.scale - self.shift


def _cross_validated(plan: Plan, units: _Units) -> tuple[Part, list[list[float]]]:
    examples, probe = plan.examples, plan.shipped.probe
    features = in_steps(probe.features, plan.shipped.layers)
    components, count = features @ principal_basis(features[:BASIS_ROWS]), len(features)
    folds, curve = 10 if count <= BASIS_ROWS else 5, []
    for parts, taught in ((4, 1), (4, 2), (folds, folds - 1)):
        logits = predict_in_turn(probe, components, examples.targets, examples.objective, parts, taught)
        curve.append([round(count * taught / parts), examples.score(torch.arange(count), logits)])
    return Part(examples.places, units.of_model(logits)), curve


def _beyond_the_sample(
    plan: Plan, places: np.ndarray, units: _Units, settings: FitSettings, processes: Processes
) -> Part:
    """The frozen head learnt from a sample, so its answers for the other rows are honest as they are."""
    rows = plan.examples.rows
    start = starting_model(plan.encoder, rows, settings)
    start.model.to(current_device())
    frozen, steps = Frozen(start), np.array_split(places, len(places) // _STEP_ROWS + 1)
    layers = (frozen.layers(rows.select(step).texts(), "Checking the labels", processes) for step in steps)
    return Part(places, units.of_model(torch.cat([in_steps(plan.shipped.probe, part) for part in layers])))


def _together(frozen: Part, rehearsed: Part, plan: Plan, units: _Units) -> tuple[Part, Part]:
    """On the rows that both have: the frozen head's logits, and the best mix of the two."""
    examples = plan.examples
    places, first, second = np.intersect1d(frozen.places, rehearsed.places, return_indices=True)
    members = [units.of_probe(frozen.logits[first]), units.of_probe(rehearsed.logits[second])]
    targets = examples.targets[np.argsort(examples.places)[places]]
    weights = member_weights(members, targets, units.base_rates, examples.objective)
    return frozen.where(first), Part(places, units.of_model(mixed(members, weights, units.base_rates)))


def _keeps_up(rehearsed: Part, plan: Plan, units: _Units, settings: FitSettings) -> bool:
    """Whether training does at least as well as a frozen head on the same rows, which makes that head a fair floor."""
    examples, layers = plan.examples, plan.shipped.layers
    held = torch.from_numpy(np.argsort(examples.places)[rehearsed.places])
    taught = ~torch.isin(torch.arange(len(layers)), held)
    frozen = in_steps(fit_probe(layers[taught].float(), examples.targets[taught], examples.objective), layers[held])
    gain = examples.score(held, units.of_probe(rehearsed.logits)) - examples.score(held, frozen)
    # A warm start begins as that head, so there only a loss beyond the noise of these rows counts against it.
    return gain >= (-(len(held) ** -0.5) if settings.head == "blend" and not settings.max_layers else 0)


def held_out(
    fitted: Fitted, rows: LabelledRows, settings: FitSettings, processes: Processes, rehearses: bool
) -> HeldOut:
    """Without `rehearses`, only `every` and `curve` are of use."""
    alone = replace(settings, encoder=fitted.source, teacher=None, max_layers=None)
    language = str(fitted.facts["language"])
    plan = fitted.plan or processes.on_main(
        lambda: plan_for(Examples(rows, settings.seed), [], language, alone, processes)
    )
    examples, units = plan.examples, _Units(plan.examples, fitted)
    frozen, curve = processes.on_main(lambda: _cross_validated(plan, units))
    is_whole = len(examples.places) == len(rows)
    found = HeldOut(frozen, frozen, frozen, frozen, curve)

    if rehearses and (fitted.recipe["steps"] or not is_whole):
        processes.say(f"Rehearsing on {REHEARSED_SHARE:.0%} of the rows, to judge the model on the others.")
        taught, held = hold_out(rows, round((1 - REHEARSED_SHARE) * len(rows)), settings.seed)
        rehearsal = rehearse(fitted, taught, REHEARSED_SHARE, settings, processes).predictor()
        places = np.flatnonzero(np.isin(rows.places, held.places))
        rehearsed = Part(places, processes.logits(rehearsal, held.texts()))
        raw = rehearsed._replace(logits=rehearsed.logits * (_GROWTH if examples.task.routes else 1))
        if is_whole and processes.on_main(lambda: _keeps_up(rehearsed, plan, units, settings)):
            without, both = _together(frozen, rehearsed, plan, units)
            order = torch.from_numpy(np.argsort(examples.places)[both.places])
            before, after = (examples.score(order, units.of_probe(part.logits)) for part in (without, both))
            every = both.filled_from(frozen)
            found = HeldOut(raw, both if after - before > _WORTHWHILE_GAIN else every, every, every, curve)
        else:
            every = frozen if is_whole else rehearsed.filled_from(frozen)
            found = HeldOut(raw, rehearsed, rehearsed, every, curve, understates=True)

    if len(rest := np.setdiff1d(np.arange(len(rows)), np.concatenate([examples.places, found.every.places]))):
        beyond = processes.on_main(lambda: _beyond_the_sample(plan, rest, units, alone, processes))
        found = found._replace(every=found.every.filled_from(beyond))
    return found
