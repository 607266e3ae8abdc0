"""How long a fit will take on this CPU: its arithmetic, over the speed of a matrix product that is timed now."""

import time
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedConfig

from ..data.augmentation import WORD
from ..data.rows import LabelledRows, Text, shown
from ..data.splits import can_score
from ..devices import mixed_precision
from ..modeling.matmuls import linear
from ..progress import duration
from ..recipe import current_recipe
from ..storage.downloads import encoder_source
from .candidates import Candidate, candidates_for, language_of
from .domain_adaptation import origin_of
from .initial_model import sample_texts
from .planning import has_few_shot_rows, may_have_cues
from .probe_data import MAX_PROBE_ROWS
from .settings import FitSettings
from .training_data import TrainingData

_BASE_WIDTH = 768
_BASE_LAYERS = 12
_BASE_FLOPS = 24 * _BASE_LAYERS * _BASE_WIDTH**2  # for a token of BERT-base
_TOKENS_A_WORD = 1.1
_MOST_CHARACTERS = 16_000  # that windows read of a text
# These were fitted to timed runs. The first is the share of a matrix product's speed that a whole pass reaches.
_EFFICIENCY = 0.7
_TRAINING_PASSES = 3.4  # the cost of training on a token, in forward passes
_STEP_TOKENS = 200  # that of a step of the optimiser, in tokens that are read
_PROBE_TOKENS = 3.0  # for a row of a probe, over all its fits
_TAUGHT_TOKENS = 3.0  # likewise for a text of self-training
_LOADING_SECONDS = 2.0
_REPORT_SECONDS = 12.0


class Estimate(NamedTuple):
    frozen: float | None  # seconds, or None if the encoder will certainly be fine-tuned
    fine_tuned: float | None

    def sentence(self) -> str:
        times = list(dict.fromkeys(duration(seconds) for seconds in self if seconds is not None))
        otherwise = f", or {times[1]} if fine-tuning proves worth it" if times[1:] else ""
        return f"This should take {times[0]}{otherwise}, besides any download. Texts from an earlier run take less."


def _seconds_a_token() -> float:
    """For a forward pass of BERT-base."""
    layer = nn.Linear(_BASE_WIDTH, 4 * _BASE_WIDTH, bias=False, device="meta")  # so that it draws no random number
    layer.weight = nn.Parameter(torch.ones(layer.weight.shape), requires_grad=False)
    values = torch.ones(256, _BASE_WIDTH)
    times = []
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed_precision(use_cpu=True) == "bf16"):
        for _ in range(9):
            began = time.perf_counter()
            linear(layer, values)
            times.append(time.perf_counter() - began)
    return float(np.mean(times[1:])) / (2 * len(values) * layer.weight.numel()) * _BASE_FLOPS / _EFFICIENCY


def _named(name: str) -> Candidate:
    config = PreTrainedConfig.get_config_dict(encoder_source(origin_of(name) or name))[0]
    config = config.get("text_config", config)
    width = next((config[key] for key in ("hidden_size", "dim", "n_embd") if key in config), _BASE_WIDTH)
    depth = next((config[key] for key in ("num_hidden_layers", "n_layers", "n_layer") if key in config), _BASE_LAYERS)
    return Candidate(name, arithmetic=depth / _BASE_LAYERS * (width / _BASE_WIDTH) ** 2)


def _mean_tokens(texts: list[Text], limit: int | None) -> float:
    words = np.array([len(WORD.findall(shown(text, _MOST_CHARACTERS))) for text in texts[:500]])
    return float((_TOKENS_A_WORD * words + 2).clip(max=limit or np.inf).mean())


def _fine_tuning_tokens(rows: LabelledRows, texts: int, tokens: float, is_wide: bool, settings: FitSettings) -> float:
    """One run of the trainer, and of any teacher's, in tokens of a forward pass."""
    recipe = current_recipe()
    count = len(rows)
    a_row = _TRAINING_PASSES * tokens + _STEP_TOKENS / (settings.batch_size or recipe.batch_size(count))
    upper = 1 - recipe.few_shot_frozen_share
    is_single = isinstance(rows.text(0), str)
    if is_single and not settings.asks_for_fine_tuning:
        if has_few_shot_rows(rows):
            passes = recipe.few_shot_steps * count**0.5 * min(recipe.batch_size(count), count)
            return passes * (upper * a_row + (1 - upper) * tokens)
        is_ours = settings.chooses_encoder and settings.effort != "best" and not settings.teacher
        if is_ours and is_wide and recipe.few_shot_rows < count <= MAX_PROBE_ROWS:
            return count * recipe.upper_epochs * upper * a_row
    epochs = settings.epochs or recipe.epochs(count, len(rows.label_names), settings.head == "blend")
    student = (count + texts) * recipe.tuned_student_epochs * recipe.effort_factor(settings.effort) if texts else 0
    return (count * epochs + student) * a_row + texts * tokens


def estimate(data: TrainingData, settings: FitSettings) -> Estimate:
    """It follows `make_plan` and `select_model`, and takes the costlier candidates to win, as they mostly do."""
    recipe = current_recipe()
    splits = data.splits
    rows = splits.train
    sample = sample_texts(rows)
    tokens = _mean_tokens(sample, settings.max_length)
    probed = min(len(rows), MAX_PROBE_ROWS)
    texts = len(data.unlabelled.texts) if settings.teachers else 0
    texts = texts * (texts >= len(rows) // 4) + len(data.unlabelled.machine or ())

    pool = candidates_for(language_of(sample, may_download=False), settings.effort)
    tried = pool if settings.chooses_encoder or (texts and "auto" in settings.teachers) else []
    kept = recipe.finalists * (2 if settings.effort == "best" else 1)
    finalists = sorted(tried, key=lambda found: found.arithmetic)[-kept:]
    if settings.chooses_encoder:
        shipped = finalists[-1]
    else:
        shipped = _named(str(settings.encoder)) if settings.encoder else pool[0]
        finalists = [*finalists, shipped]
    first = min(probed, max(recipe.first_round_rows, recipe.first_round_rows_per_label * len(rows.label_names)))
    read = sum(found.arithmetic * first for found in tried if found not in finalists)
    read += sum(found.arithmetic for found in finalists) * (probed + texts)
    read += shipped.arithmetic * (len(rows) - probed + len(splits.test) + len(splits.tuning) + len(splits.certifying))
    read += shipped.arithmetic * probed * may_have_cues(rows, settings)
    # A probe's work grows with its features, and so far more slowly than the encoder's arithmetic does.
    fitted = sum(found.arithmetic**0.5 for found in finalists) * (probed * _PROBE_TOKENS + texts * _TAUGHT_TOKENS)
    frozen = read * tokens + fitted
    if settings.chooses_encoder and texts >= recipe.adaptation_from_texts and any(found.adapts for found in pool):
        adapted = min(recipe.adaptation_steps * 1024, recipe.adaptation_epochs * texts * tokens)
        frozen += _TRAINING_PASSES * adapted + probed * tokens

    is_refit = splits.cross_fitted and can_score(len(rows), len(rows.label_names))
    refits = recipe.folds if settings.effort == "best" else min(recipe.refit_rows / len(rows), 1) * recipe.folds
    runs = 1 + is_refit * np.ceil(0.9 * refits) * (1 - 1 / recipe.folds)
    run = _fine_tuning_tokens(rows, texts, tokens, shipped.arithmetic >= 0.5, settings)
    tuning = shipped.arithmetic * (runs * run + 2 * probed * tokens) * (2 if settings.max_layers else 1)

    rate = _seconds_a_token()
    fixed = _REPORT_SECONDS + _LOADING_SECONDS * (len(tried) + len(finalists))
    is_single = isinstance(rows.text(0), str)
    is_few_shot = has_few_shot_rows(rows)
    is_asked = not settings.chooses_encoder or settings.asks_for_fine_tuning or settings.effort == "best"
    is_judged = is_few_shot and len(rows) >= recipe.few_shot_judges
    is_certain = is_asked or is_judged or not is_single or len(rows) > MAX_PROBE_ROWS
    is_possible = is_certain or is_few_shot or len(rows) >= recipe.fine_tune_from_rows_per_label * len(rows.label_names)
    if settings.epochs == 0 or not is_possible:
        return Estimate(fixed + rate * frozen, None)
    may_stay_frozen = not is_certain or may_have_cues(rows, settings)
    return Estimate(fixed + rate * frozen if may_stay_frozen else None, fixed + rate * (frozen + tuning))
