"""Domain-adaptive pretraining: more masked-language modelling of a BERT, on the user's unlabelled texts.

The result is a folder with the encoder's weights and the name of the encoder that they go into.
"""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F
from transformers import BertForMaskedLM, DataCollatorForLanguageModeling, get_linear_schedule_with_warmup

from ..data.batching import token_batches
from ..data.rows import Text
from ..devices import mixed_precision
from ..progress import tracking
from ..recipe import current_recipe
from ..storage.downloads import encoder_source

if TYPE_CHECKING:
    from .initial_model import InitialModel

_BATCH_TOKENS = 1024
_WEIGHTS = "adapted.safetensors"


def _batches(initial: "InitialModel", texts: Sequence[Text]) -> list[list[list[int]]]:
    """Token ids, in batches of similar length. The halves of a pair are read apart."""
    parts = [part for text in texts for part in ([text] if isinstance(text, str) else text)]
    rows = initial.tokenizer(parts, truncation=True, max_length=initial.model.config.max_seq_length)["input_ids"]
    batches = token_batches(np.array([len(row) for row in rows]), _BATCH_TOKENS)
    return [[rows[index] for index in batch] for batch in batches]


def adapt(initial: "InitialModel", name: str, texts: Sequence[Text], effort: str, seed: int) -> None:
    """Train `initial`'s encoder in place. `name` is its checkpoint, which also holds the MLM head."""
    recipe = current_recipe()
    model = initial.model.model
    device = initial.model.device
    mlm_head = BertForMaskedLM.from_pretrained(encoder_source(name), dtype=torch.float32).cls.to(device)
    # A few thousand texts would move only the common tokens' embeddings, which the MLM head shares.
    model.encoder.get_input_embeddings().requires_grad_(False)
    mlm_head.predictions.decoder.requires_grad_(False)
    weights = [weight for weight in model.encoder.parameters() if weight.requires_grad]
    weights += mlm_head.predictions.transform.parameters()

    batches = _batches(initial, texts)
    generator = random.Random(seed)
    factor = recipe.effort_factor(effort)
    epochs = (generator.sample(batches, len(batches)) for _ in range(round(factor * recipe.adaptation_epochs)))
    steps = [batch for shuffled in epochs for batch in shuffled][: round(factor * recipe.adaptation_steps)]
    mask = DataCollatorForLanguageModeling(initial.tokenizer, mlm_probability=recipe.masked_share)
    optimizer = torch.optim.AdamW(weights, recipe.adaptation_learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(steps) // 10, len(steps))
    uses_bf16 = mixed_precision(use_cpu=device.type == "cpu") == "bf16"
    model.train()
    with tracking("Adapting the encoder to your texts", len(steps), "steps") as advance:
        for batch in steps:
            inputs = {key: value.to(device) for key, value in mask([{"input_ids": row} for row in batch]).items()}
            labels = inputs.pop("labels")
            is_masked = labels != -100
            with torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16):
                logits = mlm_head(model.read(**inputs).tokens[is_masked])  # [masked tokens, vocabulary]
            loss = F.cross_entropy(logits.float(), labels[is_masked], reduction="sum") / max(len(logits), 1)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            advance(1)
    model.eval()


def origin_of(name: str | Path) -> str | None:
    """The encoder that an adapted one was made from. None for any other encoder."""
    if not (path := Path(name, _WEIGHTS)).is_file():
        return None
    with safe_open(path, "pt") as file:
        return file.metadata()["origin"]


def adapted_name(origin: str) -> str:
    """What the results call the adapted form of the encoder `origin`."""
    return f"{origin}, adapted"


def save_adapted(encoder: nn.Module, origin: str, folder: Path) -> None:
    """The weights appear in one step, so a resumed run never finds half of them."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(encoder.state_dict(), folder / "partial", {"origin": origin})
    (folder / "partial").replace(folder / _WEIGHTS)


def load_adapted(encoder: nn.Module, folder: Path) -> None:
    """Put the weights in `folder` into `encoder`, which must be of their origin."""
    encoder.load_state_dict(load_file(folder / _WEIGHTS))
