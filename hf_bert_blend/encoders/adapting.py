"""Carrying on a BERT's masked-language training, on the user's unlabelled texts."""

import random
from collections.abc import Sequence

import torch
from torch.nn import functional as F
from transformers import BertForMaskedLM, DataCollatorForLanguageModeling, get_linear_schedule_with_warmup

from ..data.rows import Text
from ..storage.downloads import encoder_source
from ..training import recipe
from ..training.processes import Processes
from .starting import Start

FEWEST_TEXTS = 1000
_BATCH_TOKENS, _MOST_STEPS, _MOST_PASSES = 1024, 220, 3
_RATE, _MASKED_SHARE = 1e-4, 0.25


def _batches(start: Start, texts: Sequence[Text]) -> list[list[list[int]]]:
    """Token ids, in batches of similar length. The halves of a pair are read apart."""
    parts = [part for text in texts for part in ([text] if isinstance(text, str) else text)]
    rows = start.tokenizer(parts, truncation=True, max_length=start.model.config.max_seq_length)["input_ids"]
    batches: list[list[list[int]]] = [[]]
    for row in sorted(rows, key=len):
        if batches[-1] and len(row) * (len(batches[-1]) + 1) > _BATCH_TOKENS:
            batches.append([])
        batches[-1].append(row)
    return batches


def adapt(start: Start, name: str, texts: Sequence[Text], effort: str, seed: int, processes: Processes) -> None:
    """Trains `start`'s encoder in place. `name` is its checkpoint, which also holds the head that guesses tokens."""
    model, device, more = start.model.model, start.model.device, 2.5 if effort == "best" else 1
    guesser = BertForMaskedLM.from_pretrained(encoder_source(name), dtype=torch.float32).cls.to(device)
    # A few thousand texts would move only the common tokens' vectors, and the guesser shares the table.
    model.encoder.get_input_embeddings().requires_grad_(False)
    weights = [weight for weight in model.encoder.parameters() if weight.requires_grad]
    weights += guesser.predictions.transform.parameters()
    guesser.predictions.decoder.requires_grad_(False)

    batches, generator = _batches(start, texts), random.Random(seed)
    passes = (generator.sample(batches, len(batches)) for _ in range(round(more * _MOST_PASSES)))
    steps = [batch for shuffled in passes for batch in shuffled][: round(more * _MOST_STEPS)]
    mask = DataCollatorForLanguageModeling(start.tokenizer, mlm_probability=_MASKED_SHARE)
    optimiser = torch.optim.AdamW(weights, _RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, len(steps) // 10, len(steps))
    rounds = recipe.precision(use_cpu=False) == "bf16"
    model.train()
    with processes.bar("Adapting the encoder to your texts", len(steps), "steps") as bar:
        for batch in steps:
            inputs = {key: value.to(device) for key, value in mask([{"input_ids": row} for row in batch]).items()}
            hidden = inputs.pop("labels")
            is_hidden = hidden != -100
            with torch.autocast(device.type, torch.bfloat16, enabled=rounds):
                guesses = guesser(model.read(**inputs).tokens[is_hidden])
            (F.cross_entropy(guesses.float(), hidden[is_hidden], reduction="sum") / max(len(guesses), 1)).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            bar.update()
    model.eval()
