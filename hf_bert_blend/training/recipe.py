"""The settings that follow from the encoder and the amount of data. docs/recipe.md gives the evidence."""

import math

import torch

from ..fast.hardware import cpu_capabilities

STARTING_CONFIDENCE = 0.3
# The share of the labels' base rates that is kept out of the model's logits. It favours rare labels, and so macro-F1.
PRIOR_CORRECTION = 0.5
COLD_HEAD_RATE = 1e-3
_SMALL_DATA_ROWS = 4000


def learning_rate(hidden_size: int) -> float:
    """Narrow encoders take larger steps: 1.2e-4 at width 384, 4.5e-5 at 768."""
    return min(1.2e-4 * (384 / hidden_size) ** 1.4, 5e-4)


def batch_size(rows: int) -> int:
    return 16 if rows < _SMALL_DATA_ROWS else 32


def epochs(rows: int, labels: int, is_warm: bool) -> int:
    """Fewer passes over more rows. A head that starts from nothing needs more, above all with many labels."""
    if is_warm:
        return 4 if rows <= 20_000 else 3 if rows <= 50_000 else 2
    steps = 250 + 12 * labels
    return min(max(math.ceil(steps * batch_size(rows) / rows), epochs(rows, labels, True)), 30)


def starting_confidence(rows: int, labels: int) -> float:
    """The scale of the warm start's logits. A short run over many labels has too few steps to grow small ones back."""
    return 0.6 if labels >= 20 and rows < _SMALL_DATA_ROWS else STARTING_CONFIDENCE


def for_student(hidden_size: int, is_fine_tuned: bool, effort: str) -> dict[str, object]:
    """Soft labels are steadier than true ones, so a new student takes larger steps. A tuned one has less to learn."""
    passes, pace = (1, 0.7) if is_fine_tuned else (4, 1.7)
    return {
        "num_train_epochs": passes * (2.5 if effort == "best" else 1),
        "learning_rate": min(pace * learning_rate(hidden_size), 5e-4),
    }


def precision(use_cpu: bool) -> str | None:
    """`bf16` or `fp16` where the hardware has it. Without the instructions, bf16 is slower than fp32."""
    if not use_cpu and torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    on_cpu = use_cpu or not torch.accelerator.is_available()
    return "bf16" if on_cpu and cpu_capabilities().get("avx512_bf16") else None
