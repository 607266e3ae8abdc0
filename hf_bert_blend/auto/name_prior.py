"""Each text's likeness to the labels' names is added to the probe, at a weight that the rows set."""

import re
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ..base.recipe import current_recipe
from ..training.linear_models import Linear
from ..training.linear_probe import Probe
from ..training.objectives import Objective
from ..training.stacking import likeliest_weights, stack
from ..training.targets import Targets
from .probe_data import ProbeData

_LEAST_OWN_WEIGHT = 0.25  # a few unlucky held-out rows must not leave a head that ignores its rows


def as_words(name: str) -> str:
    """A label's name as an encoder should read it. It is empty where the name is only a code."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", name).strip()
    return words if re.search(r"[^\W\d]{2}|[\u3400-\u9fff]", words) else ""


def names_as_texts(data: ProbeData) -> list[str]:
    """The labels' names as words. There are none where a name is only a code, or the texts are pairs."""
    names = list(map(as_words, data.rows.label_names))
    differ = len({re.sub(r"\d", "", name) for name in names}) > 1
    suits = isinstance(data.texts[0], str) and len(data.texts) <= current_recipe().names_to_rows
    return names if all(names) and differ and suits else []


def _directions(names: Tensor) -> Tensor:
    """[hidden, labels]. All names differ from texts in the same way, which their own mean takes off."""
    return F.normalize(names - names.mean(0)).T


def accuracy_of_names(embeddings: Tensor, names: Tensor, targets: Targets) -> float:
    """Of giving each row the label whose name it is most like. The arguments are as for `with_names`."""
    likeness = (embeddings - embeddings.mean(0)) @ _directions(names)
    return float((likeness.argmax(1) == targets.values.argmax(1)).float().mean())


def with_names(probe: Probe, embeddings: Tensor, names: Tensor, targets: Targets, objective: Objective) -> Probe:
    """Both weights are fitted on the probe's held-out rows. The likeness needs no holding out, as it reads no label.

    Args:
        embeddings: [rows, hidden], the last layer's token mean.
        names: [labels, hidden], likewise.
    """
    held = probe.held_out
    directions = _directions(names)
    likeness = (embeddings - probe.centre[-1, 1]) @ directions
    evidence = held.logits - probe.prior_logits
    if not len(held.rows) or not (spread := likeness.std()) > 0:
        return probe
    # A few held-out rows that happen to be all right give the probe a scale that would drown the names.
    own_spread = float((evidence - evidence.mean(1, keepdim=True)).std()) or 1.0
    recipe = current_recipe()
    usual, deviation = recipe.probe_weight_prior
    prior = probe.prior_logits
    members = [evidence / own_spread + prior, likeness[held.rows] / spread + prior]
    pull = 0.5 / torch.tensor([deviation, recipe.name_weight_deviation]) ** 2
    weights, loss = likeliest_weights(members, targets[held.rows], prior, objective, torch.tensor([usual, 0]), pull)
    weights[0].clamp_(min=_LEAST_OWN_WEIGHT)
    own, named = weights.tolist()
    weight, bias = probe.linear.scaled(own / own_spread)
    weight[-len(directions) :] += named / spread * directions / probe.gain[-1, 1][:, None]
    held_out = held._replace(loss=loss, logits=stack(members, weights, prior))
    return replace(probe, linear=Linear(weight, bias), held_out=held_out)
