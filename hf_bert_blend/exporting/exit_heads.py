"""A linear head for each early exit, and its answers for rows that it did not learn from.

The labels alone teach a shallow head little. So it also learns the full model's answers to augmented rows.
"""

import random
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.augmentation import augment
from ..data.rows import LabelledRows, Text
from ..errors import BertBlendError
from ..evaluation.calibration import fit_temperature
from ..inference.bert_weights import Affine
from ..inference.predictor import Predictor
from ..progress import announce, tracking
from ..quiet import quiet_libraries
from ..recipe import current_recipe
from ..tasks import Task
from ..training.frozen_features import FrozenEncoder
from ..training.initial_model import initial_model
from ..training.linear_probe import BASIS_ROWS, Probe, chunked, fit_probe, principal_basis
from ..training.probe_data import MAX_PROBE_ROWS, ProbeData
from ..training.settings import FitSettings
from ..training.stacking import stack, stacking_weights
from ..training.targets import Targets

_DEPTH_SHARES = (0, 1 / 6, 1 / 3, 1 / 2, 2 / 3)
_FOLDS = 4
_MOST_ROWS = 10_000
_MOST_NUMBERS = 100_000_000
_STEP_ROWS = 500
MOST_PSEUDO_LABELLED = 6000
_PSEUDO_LABELLED_TOKENS = 80_000
_AUGMENTED_A_ROW = 3


def exit_depths(layers: int) -> list[int]:
    """After how many of an encoder's `layers` an exit is tried. 0 is on the embeddings."""
    return sorted({round(share * layers) for share in _DEPTH_SHARES} - {layers})


class ExitHead(NamedTuple):
    head: Affine
    held_out: np.ndarray  # [rows, outputs], out of fold

    def __call__(self, layers: np.ndarray) -> np.ndarray:
        weight, bias = self.head
        return layers.reshape(len(layers), -1)[:, : len(weight)] @ weight + bias

    def calibrated(self, task: Task, layers: np.ndarray, targets: np.ndarray) -> "ExitHead":
        temperature = fit_temperature(task, self(layers), targets) if task.routes else 1.0
        return self._replace(head=Affine(*(part / temperature for part in self.head)))


class Exits(NamedTuple):
    data: ProbeData
    layers: np.ndarray  # [rows, layers, 2, hidden], for those rows
    heads: dict[int, ExitHead]


class _Fold(NamedTuple):
    is_training: Tensor  # [texts]: the labelled rows, and then the pseudo-labelled ones
    targets: Targets  # of the training texts
    held: Tensor  # indexes of labelled rows


def summaries(graph: Predictor, texts: list[Text], deepest: int) -> tuple[np.ndarray, np.ndarray]:
    """The logits, and what the exits down to `deepest` can read."""
    logits = []
    layers = []
    with tracking("Reading for the early exits", len(texts), "texts") as advance:
        for start in range(0, len(texts), _STEP_ROWS):
            found = graph.outputs(texts[start : start + _STEP_ROWS], ["logits", "layers"])
            logits.append(found[0])
            layers.append(found[1][:, : deepest + 1].astype(np.float16))
            advance(len(found[0]))
    return np.concatenate(logits), np.concatenate(layers)


def _on_components(data: ProbeData, layers: Tensor) -> tuple[Probe, Tensor, Tensor]:
    """The labelled rows' own probe, its principal basis, and every text's [texts, directions] in that basis."""
    probe = fit_probe(layers[: len(data.texts)].float(), data.targets, data.objective)
    basis = principal_basis(chunked(probe.features, layers[:BASIS_ROWS]))
    return probe, basis, chunked(lambda part: probe.features(part) @ basis, layers)


def _folds(data: ProbeData, fold_of: Tensor, frozen_layers: Tensor, training_share: float) -> list[_Fold]:
    """The full model would betray a held-out row's label, so each fold gets a frozen teacher that never saw it.

    Args:
        fold_of: [texts]. An augmented text has the fold of the rows that it was made from, and an unlabelled one -1.
        frozen_layers: [texts, layers, 2, hidden], from the encoder before any fine-tuning.
    """
    count = len(data.texts)
    probe, _, components = _on_components(data, frozen_layers) if len(fold_of) > count else (None, None, frozen_layers)
    folds = []
    for fold in fold_of[:count].unique():
        is_training = (fold_of < 0) | ((fold_of - fold - 1) % _FOLDS < training_share * _FOLDS)
        targets = data.targets
        if probe:
            teacher = probe.fit(components[:count][is_training[:count]], targets[is_training[:count]])
            logits = probe.held_out.scale * teacher(components[count:]) + probe.prior_logits
            targets = targets.followed_by(data.objective.probabilities(logits))
        folds.append(_Fold(is_training, targets[is_training], (fold_of[:count] == fold).nonzero()[:, 0]))
    return folds


def _fit_exit(data: ProbeData, layers: Tensor, targets: Targets, folds: list[_Fold]) -> ExitHead:
    """A head that learns the pseudo-labels too, stacked with one that learns only the labels. Either may be better."""
    objective = data.objective
    probe, basis, components = _on_components(data, layers)
    prior = probe.prior_logits
    # A discriminant cannot learn soft labels. The first of the linear models can.
    soft_fit = next(iter(objective.linear_models(current_recipe().assumed_noise).values()))
    heads = []
    members = []
    for end, fit in {len(targets): soft_fit, len(data.texts): probe.fit}.items():
        held_out = torch.empty_like(data.targets.values)
        for fold in folds:
            training = components[:end][fold.is_training[:end]]
            held_out[fold.held] = fit(training, fold.targets[: len(training)])(components[fold.held])
        _, scale = objective.best_scale(held_out, prior, data.targets)
        heads.append(fit(components[:end], targets[:end]).scaled(scale))
        members.append(scale * held_out + prior)
    weights = stacking_weights(members, data.targets, prior, objective)
    weight, bias = (torch.stack(parts, -1) @ weights * data.scale for parts in zip(*heads, strict=True))

    # The graph applies one affine map to the raw features.
    weight = probe.gain.flatten()[:, None] * (basis @ weight)
    offset = data.to_model_logits(prior, data.targets) - (probe.centre.flatten() @ weight).numpy()
    held_out_logits = data.to_model_logits(stack(members, weights, prior), data.targets)
    return ExitHead(Affine(weight.numpy(), bias.numpy() + offset), held_out_logits)


def _texts_to_pseudo_label(
    graph: Predictor, data: ProbeData, folds: list[int], unlabelled: list[Text]
) -> list[tuple[Text, int]]:
    """Each with its fold: that of the rows that it was made from, or -1. `folds` are the labelled rows'."""
    length = np.mean([min(len(row), graph.encoder.max_length) for row in graph.encoder.encode(data.texts[:200])])
    most = min(MOST_PSEUDO_LABELLED, int(_PSEUDO_LABELLED_TOKENS / length))
    found = [(text, -1) for text in unlabelled[:most]]
    each = min(most - len(found), _AUGMENTED_A_ROW * len(folds)) // _FOLDS
    for fold in sorted(set(folds)):
        members = [text for text, own in zip(data.texts, folds, strict=True) if own == fold]
        found += [(text, fold) for text in augment(members, each, random.Random(fold))]
    return found


def _before_fine_tuning(graph: Predictor, rows: LabelledRows) -> FrozenEncoder | None:
    with suppress(BertBlendError), quiet_libraries():
        if name := graph.config.get("encoder_name"):
            return FrozenEncoder(initial_model(name, rows, FitSettings(max_length=graph.encoder.max_length)))
    return None


def fit_exits(
    graph: Predictor, rows: LabelledRows, unlabelled: list[Text], depths: list[int], is_frozen: bool
) -> Exits:
    """Fit an exit after each of `depths` layers.

    Args:
        graph: The export, giving every layer's features.
        rows: The model's training rows.
        is_frozen: Whether the model's encoder was left as it was.
    """
    rows.label_names = graph.labels
    shape = graph.config["text_config"]
    data = ProbeData(rows, 0, min(_MOST_ROWS, _MOST_NUMBERS // (2 * shape["hidden_size"] * (depths[-1] + 1))))
    count = len(data.texts)
    is_small = len(rows) <= MAX_PROBE_ROWS
    encoder = _before_fine_tuning(graph, rows) if is_small and not is_frozen else None
    own_folds = data.objective.folds(data.targets, _FOLDS).tolist()
    distils = is_small and (is_frozen or encoder)
    extra = _texts_to_pseudo_label(graph, data, own_folds, unlabelled) if distils else []
    if unlabelled and not distils:
        cause = "the encoder as it was before fine-tuning cannot be loaded" if is_small else "the labelled rows suffice"
        announce(f"--unlabelled is not used: {cause}.")

    texts = [*data.texts, *(text for text, _ in extra)]
    deepest = shape["num_hidden_layers"] if distils and is_frozen else depths[-1]
    logits, layers = summaries(graph, texts, deepest)
    features = torch.from_numpy(layers)
    frozen_layers = encoder.layers(texts, "Reading with the frozen encoder") if encoder else features
    fold_of = torch.tensor([*own_folds, *(fold for _, fold in extra)])
    # Without distillation the full model was judged by a refit on under half of the rows, and an exit gets no more.
    folds = _folds(data, fold_of, frozen_layers, 0.75 if distils else 0.5)
    targets = data.targets.followed_by(data.objective.probabilities(data.to_probe_logits(logits[count:])))
    heads = {depth: _fit_exit(data, features[:, : depth + 1], targets, folds) for depth in depths}
    return Exits(data, layers[:count], heads)
