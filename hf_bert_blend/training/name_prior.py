"""With few rows, each text's likeness to the labels' names is added to the probe, at a weight that the rows set."""

import re
from dataclasses import replace
from itertools import product

from torch import Tensor
from torch.nn import functional as F

from ..recipe import current_recipe
from .linear_models import Linear
from .linear_probe import Probe
from .objectives import Objective
from .probe_data import ProbeData
from .targets import Targets

_PROBE_WEIGHTS = (0.2, 0.4, 0.6, 0.8, 1.0)
_NAME_WEIGHTS = tuple(step / 4 for step in range(12))


def as_words(name: str) -> str:
    """A label's name as an encoder should read it. It is empty where the name is only a code."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", name).strip()
    return words if re.search(r"[^\W\d]{2}|[\u3400-\u9fff]", words) else ""


def names_as_texts(data: ProbeData) -> list[str]:
    """The labels' names as words. There are none where a name is only a code, or the rows can do without them."""
    names = list(map(as_words, data.rows.label_names))
    differ = len({re.sub(r"\d", "", name) for name in names}) > 1
    suits = data.task.exclusive and isinstance(data.texts[0], str) and len(data.texts) <= current_recipe().names_to_rows
    return names if all(names) and differ and suits else []


def with_names(probe: Probe, embeddings: Tensor, names: Tensor, targets: Targets, objective: Objective) -> Probe:
    """Both weights are fitted on the probe's held-out rows. The likeness needs no holding out, as it reads no label.

    Args:
        embeddings: [rows, hidden], the last layer's token mean.
        names: [labels, hidden], likewise.
    """
    held = probe.held_out
    directions = F.normalize(names - names.mean(0)).T
    likeness = (embeddings - probe.centre[-1, 1]) @ directions
    if not len(held.rows) or not (spread := likeness.std()) > 0:
        return probe
    recipe = current_recipe()
    usual, deviation = recipe.probe_weight_prior
    held_targets = targets[held.rows]

    def logits(own: float, named: float) -> Tensor:
        return own * (held.logits - probe.prior_logits) + named * likeness[held.rows] / spread + probe.prior_logits

    def cost(own: float, named: float) -> float:
        surprise = ((own - usual) / deviation) ** 2 + (named / recipe.name_weight_deviation) ** 2
        return float(objective.loss(logits(own, named), held_targets)) + surprise / 2

    loss, own, named = min((cost(*weights), *weights) for weights in product(_PROBE_WEIGHTS, _NAME_WEIGHTS))
    weight, bias = probe.linear.scaled(own)
    weight[-len(directions) :] += named / spread * directions / probe.gain[-1, 1][:, None]
    held_out = held._replace(loss=loss, scale=own * held.scale, logits=logits(own, named))
    return replace(probe, linear=Linear(weight, bias), held_out=held_out)
