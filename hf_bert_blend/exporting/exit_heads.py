"""A linear head for each early exit, and its answers for rows that it did not learn from.

The labels alone teach a shallow head little. So the full model labels variations of the rows, and it learns those too.
"""

import random
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.rows import LabelledRows, Text
from ..data.variations import variations
from ..encoders.frozen import Frozen
from ..encoders.ranking import MAX_ROWS, Examples
from ..encoders.starting import starting_model
from ..errors import BertBlendError
from ..inference.bert_weights import Affine
from ..inference.predictor import Predictor
from ..quiet import quiet_libraries
from ..reporting.terminal import note
from ..scoring.calibration import fit_temperature
from ..settings.learning import FitSettings
from ..tasks import Task
from ..training.probe import BASIS_ROWS, Probe, fit_probe, folds_of, principal_basis
from ..training.processes import Processes
from ..training.teacher import in_steps, member_weights, mixed

_SHARES, _FOLDS = (0, 1 / 6, 1 / 3, 1 / 2, 2 / 3), 4
_MOST_ROWS, _MOST_NUMBERS, _STEP_ROWS = 10_000, 100_000_000, 500
MOST_TAUGHT, _TAUGHT_TOKENS, _VARIATIONS_A_ROW = 6000, 80_000, 3
_RIDGE_NOISE = 0.3


def exit_depths(layers: int) -> list[int]:
    return sorted({round(share * layers) for share in _SHARES} - {layers})


class ExitHead(NamedTuple):
    head: Affine
    held_out: np.ndarray  # logits for the examples

    def __call__(self, layers: np.ndarray) -> np.ndarray:
        weight, bias = self.head
        return layers.reshape(len(layers), -1)[:, : len(weight)] @ weight + bias

    def calibrated(self, task: Task, layers: np.ndarray, targets: np.ndarray) -> "ExitHead":
        temperature = fit_temperature(task, self(layers), targets) if task.routes else 1.0
        return self._replace(head=Affine(*(part / temperature for part in self.head)))


class Exits(NamedTuple):
    examples: Examples
    layers: np.ndarray  # the examples' summaries
    heads: dict[int, ExitHead]


class _Turn(NamedTuple):
    teaches: Tensor  # which texts
    targets: Tensor  # theirs
    held: Tensor


def summaries(graph: Predictor, texts: list[Text], deepest: int) -> tuple[np.ndarray, np.ndarray]:
    """The logits, and what the exits down to `deepest` can read."""
    logits, layers = [], []
    with Processes(verbose=True).bar("Reading for the early exits", len(texts), "texts") as bar:
        for start in range(0, len(texts), _STEP_ROWS):
            found = graph.outputs(texts[start : start + _STEP_ROWS], ["logits", "layers"])
            logits.append(found[0])
            layers.append(found[1][:, : deepest + 1].astype(np.float16))
            bar.update(len(found[0]))
    return np.concatenate(logits), np.concatenate(layers)


def _on_components(examples: Examples, layers: Tensor) -> tuple[Probe, Tensor, Tensor]:
    """The examples' own head, its principal directions, and every text's place along them."""
    probe = fit_probe(layers[: len(examples.texts)].float(), examples.targets, examples.objective)
    basis = principal_basis(in_steps(probe.features, layers[:BASIS_ROWS]))
    return probe, basis, in_steps(lambda part: probe.features(part) @ basis, layers)


@torch.enable_grad()
def _turns(examples: Examples, fold: Tensor, untrained: Tensor, share: float) -> list[_Turn]:
    """The full model would betray a held-out row's label, so each turn has a frozen teacher that never saw it."""
    count, objective, turns = len(examples.texts), examples.objective, []
    probe, _, components = _on_components(examples, untrained) if len(fold) > count else (None, None, untrained)
    for index in fold[:count].unique():
        teaches, targets = (fold < 0) | ((fold - index - 1) % _FOLDS < share * _FOLDS), examples.targets
        if probe:
            teacher = probe.fit(components[:count][teaches[:count]], targets[teaches[:count]])
            said = probe.held_out.scale * teacher(components[count:]) + probe.base_rates
            targets = torch.cat([targets, objective.expected(said)])
        turns.append(_Turn(teaches, targets[teaches], (fold[:count] == index).nonzero()[:, 0]))
    return turns


@torch.enable_grad()
def _fit_exit(examples: Examples, layers: Tensor, targets: Tensor, turns: list[_Turn]) -> ExitHead:
    """A mix of the head that learns the labels alone and the one that is taught, as either may be the better."""
    objective, (probe, basis, components) = examples.objective, _on_components(examples, layers)
    count, heads, members = len(examples.texts), [], []
    # A discriminant cannot learn soft labels. The first of the probes can.
    for end, fit in {len(targets): next(iter(objective.probes(_RIDGE_NOISE).values())), count: probe.fit}.items():
        linear, held_out = fit(components[:end], targets[:end]), torch.empty_like(examples.targets)
        for turn in turns:
            teaching = components[:end][turn.teaches[:end]]
            held_out[turn.held] = fit(teaching, turn.targets[: len(teaching)])(components[turn.held])
        _, scale = min(
            (float(objective.loss(s * held_out + probe.base_rates, examples.targets)), s)
            for s in objective.scales(held_out)
        )
        heads.append([scale * part for part in linear])
        members.append(scale * held_out + probe.base_rates)
    shares = member_weights(members, examples.targets, probe.base_rates, objective)
    weight, bias = (torch.stack(parts, -1) @ shares * examples.scale for parts in zip(*heads, strict=True))
    held_out = (mixed(members, shares, probe.base_rates) - probe.base_rates) * examples.scale

    offset = objective.starting_bias(probe.base_rates, None) * examples.scale + examples.mean
    weight = probe.gain.flatten()[:, None] * (basis @ weight)
    bias = bias + offset - probe.centre.flatten() @ weight
    return ExitHead(Affine(weight.numpy(), bias.numpy()), (held_out + offset).numpy())


def _taught_texts(
    graph: Predictor, examples: Examples, own: list[int], unlabelled: list[Text]
) -> list[tuple[Text, int]]:
    """Each with its fold: that of the rows that it was made from, or -1."""
    length = np.mean([min(len(row), graph.encoder.max_length) for row in graph.encoder.encode(examples.texts[:200])])
    room = min(MOST_TAUGHT, int(_TAUGHT_TOKENS / length))
    found = [(text, -1) for text in unlabelled[:room]]
    each = min(room - len(found), _VARIATIONS_A_ROW * len(own)) // _FOLDS
    for index in sorted(set(own)):
        members = [text for text, place in zip(examples.texts, own, strict=True) if place == index]
        found += [(text, index) for text in variations(members, each, random.Random(index))]
    return found


def _before_fine_tuning(graph: Predictor, rows: LabelledRows) -> Frozen | None:
    with suppress(BertBlendError), quiet_libraries():
        if name := graph.config.get("encoder_name"):
            return Frozen(starting_model(name, rows, FitSettings(max_length=graph.encoder.max_length)))
    return None


def fit_exits(
    graph: Predictor, rows: LabelledRows, unlabelled: list[Text], depths: list[int], is_frozen: bool
) -> Exits:
    rows.label_names, shape = graph.labels, graph.config["text_config"]
    examples = Examples(rows, 0, min(_MOST_ROWS, _MOST_NUMBERS // (2 * shape["hidden_size"] * (depths[-1] + 1))))
    objective, count, is_small = examples.objective, len(examples.texts), len(rows) <= MAX_ROWS
    encoder = _before_fine_tuning(graph, rows) if is_small and not is_frozen else None
    own, is_taught = folds_of(objective.strata(examples.targets), _FOLDS).tolist(), is_small and (is_frozen or encoder)
    taught = _taught_texts(graph, examples, own, unlabelled) if is_taught else []
    if unlabelled and not is_taught:
        cause = "the encoder as it was before fine-tuning cannot be loaded" if is_small else "the labelled rows suffice"
        note(f"--unlabelled is not used: {cause}.")
    texts, fold = [*examples.texts, *(text for text, _ in taught)], torch.tensor([*own, *(at for _, at in taught)])
    deepest = shape["num_hidden_layers"] if is_taught and is_frozen else depths[-1]
    logits, layers = map(torch.from_numpy, summaries(graph, texts, deepest))
    untrained = encoder.layers(texts, "Reading with the frozen encoder", Processes(verbose=True)) if encoder else layers
    # Else the full model was judged by a rehearsal on under half of the rows, and an exit must have no more.
    turns = _turns(examples, fold, untrained, 0.75 if is_taught else 0.5)

    base_rates = objective.base_rates(examples.targets)
    said = (logits[count:] - examples.mean) / examples.scale + base_rates - objective.starting_bias(base_rates, None)
    targets = torch.cat([examples.targets, objective.expected(said)])
    heads = {depth: _fit_exit(examples, layers[:, : depth + 1], targets, turns) for depth in depths}
    return Exits(examples, layers[:count].numpy(), heads)
