"""Cues: tokens of the labelled rows that give a label away wherever they stand, such as "wish" or "thanks".

A probe reads means over tokens, and needs many rows to find one word in them. Here each token that recurs is a
candidate, and its feature is the cosine of a text's nearest token. A few are chosen, and added to the probe's logits.

That is instance selection (Chen et al. 2006), by shrunk rounds of single-effect regression (Wang et al. 2020). A
candidate is not counted in its own row. A model with cues stays frozen, since fine-tuning does worse where cues pay, so
cues that are much weaker than the probe are not kept.
"""

from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..base.devices import explained_memory_errors
from ..base.folds import cross_fit
from ..base.progress import tracking
from ..base.texts import FEWEST_TEXTS, Text
from ..inference.backends import reads_in_bf16
from ..inference.tokens import TextEncoder
from ..modeling.remote.heads import BlendHead
from ..training.linear_probe import Probe, stratified_folds
from ..training.objectives import Objective
from ..training.stacking import Member, WeightPrior, best_scale, fit_weights
from ..training.targets import Targets
from .initial_model import InitialModel

CUE_ROWS = range(16, 401)  # for which they are tried. With fewer, chance makes cues

_BATCH_TOKENS = 1024
_MOST_TOKENS = 60_000  # whose states are all held at once
_FOLDS = 8
_NOTABLE = 0.2  # of the strongest cue's weight
_WORDS_SHOWN = 4
# These were tuned with e5-base-v2, on training rows of amazon_cf, sst5, cr, trec and goemotions.
_CUE_CANDIDATES = 5000  # tokens
_CUE_DEPTH = 2 / 3  # their layer. Checked with all-mpnet-base-v2 and roberta-base too
_CUE_ROUNDS = 3
_CUE_SHRINKAGE = 0.5  # of each round's step
_CUE_LEEWAY = 1.0  # nats of held-out loss by which they may trail the probe, since two equals are better stacked
_PROBE_WEIGHT = WeightPrior(0.25, 0.3, minimum=0.25)  # a few unlucky rows must not leave a head that reads one word
_CUE_WEIGHT = WeightPrior(1.5, 0.7)


class CueCandidates(NamedTuple):
    """All that is known of the tokens without reading a label."""

    layer: int
    centre: Tensor  # [hidden]
    gain: Tensor  # [hidden]
    directions: Tensor  # [candidates, hidden], of unit length
    words: list[str]  # [candidates]. A special token's is empty
    likeness: Tensor  # [rows, candidates]
    is_own: Tensor  # [rows, candidates]: whether the token is from that row

    def of_rows(self, rows: Tensor) -> "CueCandidates":
        """Keep only these rows. Other rows' tokens stay, so that indexes hold, but they can no longer be chosen."""
        return self._replace(likeness=self.likeness[rows], is_own=self.is_own[rows])


class FittedCues(NamedTuple):
    chosen: Tensor  # [cues]: indexes of candidates, the strongest first
    usual: Tensor  # [cues]: their mean likeness
    weight: Tensor  # [cues, labels]
    probe_weight: float = 1.0

    def __call__(self, likeness: Tensor) -> Tensor:
        """Turn [rows, candidates] of likeness into [rows, labels] to add to a probe's logits."""
        return (likeness[:, self.chosen] - self.usual) @ self.weight


def _read_tokens(initial: InitialModel, encoder: TextEncoder, encodings: list[Encoding]) -> list[tuple[Tensor, Tensor]]:
    """Return each row's token states in the cues' layer, with its token ids."""
    model = initial.model.model.eval()
    waiting = sorted(range(len(encodings)), key=lambda row: -len(encodings[row]))
    tokens = {}
    with tracking("Looking for telling words", len(waiting), "texts") as advance, explained_memory_errors():
        while waiting:
            count = max(_BATCH_TOKENS // len(encodings[waiting[0]]), 1)
            rows, waiting = waiting[:count], waiting[count:]
            padded = encoder.padded([encodings[row] for row in rows])
            inputs = {name: torch.from_numpy(values).to(model.device) for name, values in padded.items()}
            with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=reads_in_bf16(model)):
                reading = model.read(**inputs)
            read_ids = model.fitted(**inputs)["input_ids"]
            for row, states, ids, mask in zip(rows, reading.cue_tokens, read_ids, reading.mask, strict=True):
                tokens[row] = states[mask].float().cpu(), ids[mask].cpu()
            advance(len(rows))
    return [tokens[row] for row in range(len(encodings))]


@torch.no_grad()
def read_candidates(initial: InitialModel, texts: list[Text]) -> CueCandidates | None:
    """Find the tokens that recur in `texts`, or None if those are too long. This sets the model's `cue_layer`."""
    config = initial.model.config
    encoder = TextEncoder.from_transformers(initial.tokenizer, config.max_input_length)
    encodings = encoder.encode(texts)
    if config.max_windows > 1 or sum(min(len(row), config.max_seq_length) for row in encodings) > _MOST_TOKENS:
        return None
    # At this depth a token's state has its context, and has not yet blurred into that of the whole text.
    layer = config.cue_layer = max(round(_CUE_DEPTH * config.num_hidden_layers), 1)
    states, ids = zip(*_read_tokens(initial, encoder, encodings), strict=True)
    owners = torch.cat([torch.full([len(own)], row) for row, own in enumerate(ids)])
    # A token that matters recurs, so a sample finds it.
    sample = torch.randperm(len(owners), generator=torch.Generator().manual_seed(0))[:_CUE_CANDIDATES]
    tokens, token_ids = torch.cat(states)[sample], torch.cat(ids)[sample]
    centre = tokens.mean(0)
    gain = 1 / tokens.std(0).clamp(min=1e-6)
    recurs = torch.cat([own.unique() for own in ids]).bincount()[token_ids] >= FEWEST_TEXTS
    sample, tokens, token_ids = sample[recurs], tokens[recurs], token_ids[recurs]
    directions = F.normalize((tokens - centre) * gain)
    likeness = [(F.normalize((own - centre) * gain) @ directions.T).amax(0) for own in states]
    words = [word.strip() for word in initial.tokenizer.batch_decode(token_ids[:, None], skip_special_tokens=True)]
    is_own = torch.arange(len(texts))[:, None] == owners[sample]
    return CueCandidates(layer, centre, gain, directions, words, torch.stack(likeness), is_own)


def _single_effects(candidates: CueCandidates, targets: Targets, count: int) -> FittedCues:
    """Fit a sum of single effects: each round averages over which one token explains what is left of the labels."""
    is_known, owners = candidates.is_own.max(0)
    # A token is always found in its own row and in that row's near-duplicates, which is no evidence.
    is_evidence = (targets.groups[:, None] != targets.groups[owners]).float()
    total = is_evidence.sum(0).clamp(min=1)
    usual = (candidates.likeness * is_evidence).sum(0) / total
    features = (candidates.likeness - usual) * is_evidence
    spread = (features.square().sum(0) / total).sqrt().mean().clamp(min=1e-6)
    # [candidates, labels]: a token can only speak for its row's label.
    labels = targets.values[owners] * is_known[:, None]
    root_weights = targets.weights.sqrt()[:, None]
    features = features * root_weights / spread
    residuals = (targets.values - targets.mean_of(targets.values)) * root_weights
    weight = torch.zeros_like(labels)
    for _ in range(_CUE_ROUNDS):
        scores = (features.T @ F.normalize(residuals, dim=0) * labels).sum(1)
        shares = scores.masked_fill(~is_known, -1e9).softmax(0)[:, None] * labels
        shares = shares - shares.mean(1, keepdim=True)
        effect = features @ shares
        step = _CUE_SHRINKAGE * (effect * residuals).sum() / effect.square().sum().clamp(min=1e-12)
        weight += step * shares
        residuals = residuals - step * effect
    chosen = weight.norm(dim=1).argsort(descending=True, stable=True)[:count]
    return FittedCues(chosen, usual[chosen], weight[chosen] / spread)


def fit_cues(
    candidates: CueCandidates, probe: Probe, targets: Targets, objective: Objective, count: int
) -> FittedCues | None:
    """Choose `count` cues from the rows that `probe` was fitted to, if they do as well as it out of fold."""

    def fit_and_predict(is_held: np.ndarray) -> Tensor:
        held = torch.from_numpy(is_held)
        return _single_effects(candidates.of_rows(~held), targets[~held], count)(candidates.likeness[held])

    evidence = torch.from_numpy(cross_fit(fit_and_predict, stratified_folds(targets, objective, _FOLDS)))[
        probe.held_rows
    ]
    if not (spread := objective.spread(evidence)) > 0:
        return None
    prior = probe.prior_logits
    truth = targets[probe.held_rows]
    _, loss = best_scale(evidence, truth, prior, objective)
    blind = objective.loss(prior.expand_as(evidence), truth)
    # Weaker ones would add a little, and cost the model its fine-tuning.
    if loss > min(objective.loss(probe.held_logits, truth) + _CUE_LEEWAY, blind):
        return None
    members = [Member(probe.held_logits - prior, None, _PROBE_WEIGHT), Member(evidence / spread, None, _CUE_WEIGHT)]
    probe_weight, cue_weight = fit_weights(members, truth, prior, objective)[0].tolist()
    cues = _single_effects(candidates, targets, count)
    return cues._replace(weight=cues.weight * cue_weight / spread, probe_weight=probe_weight)


def strongest_words(candidates: CueCandidates, cues: FittedCues) -> list[str]:
    """Return the words of the heaviest cues. They are the user's text, so only the terminal may show them."""
    strengths = cues.weight.norm(dim=1)
    words = (candidates.words[index] for index in cues.chosen[strengths >= _NOTABLE * strengths[0]])
    return list(dict.fromkeys(word.lower() for word in words if word))[:_WORDS_SHOWN]


@torch.no_grad()
def add_cues(model: PreTrainedModel, candidates: CueCandidates, cues: FittedCues) -> None:
    """Widen a `blend` head that has its probe."""
    model.config.update({"num_cues": len(cues.chosen), "cue_layer": candidates.layer})
    model.config.complete()
    values = {"centre": candidates.centre, "gain": candidates.gain, "usual": cues.usual}
    values["directions"] = candidates.directions[cues.chosen].T
    head = BlendHead(model.config)
    head.load_state_dict(model.model.head.state_dict() | {f"cues.{name}": value for name, value in values.items()})
    model.model.head = head
    model.classifier.weight = nn.Parameter(torch.cat([model.classifier.weight, cues.weight.T], 1))
    model.classifier.in_features = head.width
