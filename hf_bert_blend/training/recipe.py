"""The settings that a user may override, and the rules that derive a fine-tuning run's from its rows and encoder.

The numbers were tuned on training rows of banking77, sst2, trec, tweeteval_emotion and waimai.
"""

import math
from dataclasses import asdict, dataclass

LOGIT_ADJUSTMENT = 0.5
WARM_START_SCALE = 0.3  # of the probe's logits, which leaves fine-tuning a loss to learn from
COLD_HEAD_LEARNING_RATE = 1e-3  # for a head that starts from random weights

_BASE_LEARNING_RATE = 1.2e-4  # at a width of 384
_WIDTH_EXPONENT = 1.4  # by which the rate falls with the width: 4.5e-5 at 768
_MAX_LEARNING_RATE = 5e-4
_SMALL_DATA_ROWS = 4000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Overrides for `TextClassifier(recipe=...)`. The defaults need no tuning.

    Most fields switch one mechanism off, which is how `scripts/benchmark ablations` measures its gain.

    Attributes:
        finalists: How many candidate encoders go on to read all the rows. The best effort doubles it.
        cues: How many cues a head may keep. 0 leaves them out.
        layer_weights: Whether each layer gets a fitted weight. Otherwise all count alike.
        discriminant: Whether linear discriminant analysis joins logistic regression in the ensemble.
        label_names: Whether the ensemble reads the labels' names.
        machine_labels: Whether it reads a machine's labels, where there are any.
        label_graph: Whether self-training spreads the labels over a graph of similar texts.
        logit_adjustment: The share of each label's log prior that is kept out of the model, which favours rare labels.
    """

    finalists: int = 2
    cues: int = 16
    layer_weights: bool = True
    discriminant: bool = True
    label_names: bool = True
    machine_labels: bool = True
    label_graph: bool = True
    logit_adjustment: float = LOGIT_ADJUSTMENT

    def changes(self) -> dict[str, object]:
        """Return the fields that differ from the defaults."""
        defaults = asdict(Recipe())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


DEFAULT_RECIPE = Recipe()


def learning_rate_for(hidden_size: int, factor: float = 1) -> float:
    """Return the peak learning rate for an encoder of that width, times `factor`."""
    rate = min(_BASE_LEARNING_RATE * (384 / hidden_size) ** _WIDTH_EXPONENT, _MAX_LEARNING_RATE)
    return min(factor * rate, _MAX_LEARNING_RATE)


def batch_size_for(rows: int) -> int:
    return 16 if rows < _SMALL_DATA_ROWS else 32


def epochs_for(rows: int, labels: int, is_cold: bool = False) -> int:
    """Return fewer epochs for more rows. A cold head starts from random weights, and needs more with many labels."""
    epochs = 4 if rows <= 20_000 else 3 if rows <= 50_000 else 2
    if not is_cold:
        return epochs
    steps = 250 + 12 * labels
    return min(max(math.ceil(steps * batch_size_for(rows) / rows), epochs), 30)


def warm_start_scale_for(rows: int, labels: int) -> float:
    """Return the factor on the probe's logits. A short run over many labels could not grow smaller ones back."""
    is_short_run = labels >= 20 and rows < _SMALL_DATA_ROWS
    return 2 * WARM_START_SCALE if is_short_run else WARM_START_SCALE
