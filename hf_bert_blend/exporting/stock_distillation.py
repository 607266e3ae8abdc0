"""Distillation of a model of ours into its encoder's own classifier class, whose head cannot hold the blend."""

import copy
import random
import re
import tempfile
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    AutoModelForSequenceClassification,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    PrinterCallback,
    Trainer,
    set_seed,
)

from ..auto.augmentation import augment
from ..auto.fine_tuning import StepReporter
from ..auto.run_context import RunContext
from ..base.progress import announce, in_steps
from ..base.texts import Text
from ..inference.predictor import Predictor
from ..inference.tokens import TextEncoder
from ..modeling.remote.losses import REGRESSION
from ..training.arguments import BertBlendTrainingArguments
from ..training.linear_models import ridge
from ..training.recipe import batch_size_for, learning_rate_for
from ..training.targets import Targets

_ENOUGH_EXAMPLES = 30_000
_HEAD_ROWS = 2000
_SCALE_ROWS = 200
_SHIFT_ROWS = 500
_STOCK_EXAMPLES_PER_TEXT = 6  # for a stock export: the text itself, and augmented ones
_STOCK_FEWEST_EXAMPLES = 4000
_STOCK_HEAD_PENALTY = 0.003  # of the ridge regression that starts its last layer


class StartKeeper(TextEncoder):
    """Cuts a long text as the hosts of stock models do."""

    def __init__(self, original: Predictor) -> None:
        own = original.encoder
        window = original.config["max_seq_length"]
        super().__init__(copy.deepcopy(own.tokenizer), own.pad_id, own.uses_types, window)
        self.tokenizer.enable_truncation(window)


@torch.no_grad()
def logits_of(model: PreTrainedModel, encoder: TextEncoder, texts: Sequence[Text]) -> Tensor:
    """[texts, labels], from a stock model."""
    return _outputs(lambda inputs: model.eval()(**inputs).logits, model, encoder, texts)


def _outputs(
    run: Callable[[dict[str, Tensor]], Tensor], model: PreTrainedModel, encoder: TextEncoder, texts: Sequence[Text]
) -> Tensor:
    batches, order, _ = encoder.batches(texts, 1024)
    parts = [run({name: torch.from_numpy(ids).to(model.device) for name, ids in make().items()}) for make in batches]
    return torch.cat(parts).float().cpu()[order.argsort()]


def _inputs_of(layer: nn.Linear, model: PreTrainedModel, encoder: TextEncoder, texts: Sequence[Text]) -> Tensor:
    seen: list[Tensor] = []

    def run(inputs: dict[str, Tensor]) -> Tensor:
        model(**inputs)
        return seen.pop()

    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        return _outputs(run, model, encoder, texts)


def _deviation(features: Tensor) -> float:
    """With a floor: a head that magnified a nearly constant input would make every step of learning overshoot."""
    return max(float(features.var(0).mean().sqrt()), 0.2)


def _blank(teacher: PreTrainedModel) -> PreTrainedModel:
    config = copy.deepcopy(teacher.config.text_config)
    config.update({"id2label": teacher.config.id2label, "label2id": teacher.config.label2id})
    return AutoModelForSequenceClassification.from_config(config).eval()


@torch.no_grad()
def _started(
    teacher: PreTrainedModel, encoder: TextEncoder, texts: Sequence[Text], targets: Tensor
) -> tuple[PreTrainedModel, nn.Linear]:
    """With the teacher's encoder, and the head that best fits it as it is. Also the head's last layer."""
    model = _blank(teacher)
    weights = teacher.base_model.encoder.state_dict()
    model.base_model.load_state_dict(weights, strict=False)
    copied = {id(weight) for name, weight in model.base_model.named_parameters() if name in weights}
    *inner, last = (part for part in model.modules() if isinstance(part, nn.Linear) and id(part.weight) not in copied)
    for layer in inner:  # a rotation loses nothing, and at this size tanh is nearly straight
        seen = _inputs_of(layer, model, encoder, texts[:_SCALE_ROWS])
        nn.init.orthogonal_(layer.weight, 0.5 / _deviation(seen))
        if layer.bias is not None:
            layer.bias.copy_(-layer.weight @ seen.mean(0))
    seen = _inputs_of(last, model, encoder, texts)
    fitted = ridge(seen, Targets.of(targets), _STOCK_HEAD_PENALTY * len(seen) * _deviation(seen) ** 2)
    last.weight.copy_(fitted.weight.T)
    last.bias.copy_(fitted.bias)
    return model, last


def _ready_to_learn(model: PreTrainedModel) -> None:
    """The upper layers learn to carry what the blend reads to the first token. The lower ones are right as they are."""
    model.config.problem_type = REGRESSION  # the logits themselves are learnt, as they say more than the scores
    for name, weight in model.named_parameters():
        layer = re.search(r"\.layers?\.(\d+)\.", name)
        is_lower = int(layer[1]) < model.config.num_hidden_layers // 2 if layer else ".embeddings." in name
        weight.requires_grad_(not is_lower)
    for dropout in (part for part in model.modules() if isinstance(part, nn.Dropout)):
        dropout.p = 0.0  # no example comes twice


def _taught(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: list[dict[str, object]], batch_size: int
) -> PreTrainedModel:
    _ready_to_learn(model)
    arguments = BertBlendTrainingArguments(
        output_dir=tempfile.gettempdir(),  # Trainer wants a folder that exists, even where it writes nothing
        num_train_epochs=1,
        per_device_train_batch_size=batch_size,
        learning_rate=2 * learning_rate_for(model.config.hidden_size),
        save_strategy="no",
        disable_tqdm=True,
        log_level="error",
    )
    progress = StepReporter(RunContext(), "Teaching the stock model", can_evaluate=False)
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=[progress])
    trainer.remove_callback(PrinterCallback)
    with progress.opened:
        trainer.train()
    return trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)


def distil_into_stock(
    original: Predictor,
    teacher: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[Text],
) -> tuple[PreTrainedModel, nn.Linear]:
    """The stock model and its last layer."""
    config = teacher.config
    encoder = StartKeeper(original)
    # A model knows its own rows by heart, so only new texts show how it decides.
    wanted = min(_STOCK_EXAMPLES_PER_TEXT * len(texts), _ENOUGH_EXAMPLES)
    count = max(wanted, _STOCK_FEWEST_EXAMPLES, 2 * len(texts))
    examples = [*texts, *augment(texts, count - len(texts), random.Random(0))]
    random.Random(0).shuffle(examples)
    announce(f"Teaching with {len(examples):,} texts and mixtures of them. The files are then written and checked.")
    set_seed(0)
    logits = np.concatenate(in_steps("Asking the model", original.logits, examples))
    targets = (torch.from_numpy(logits) - config.target_mean) / config.target_scale
    model, last = _started(teacher, encoder, examples[:_HEAD_ROWS], targets[:_HEAD_ROWS])
    pairs = zip(encoder.encode(examples), targets.tolist(), strict=True)
    rows = [{**encoder.features(row), "labels": target} for row, target in pairs]
    model = _taught(model, tokenizer, rows, batch_size_for(len(texts)))
    model.config.problem_type = original.task.problem_type
    # The last steps can leave every answer shifted alike.
    shift = (targets[:_SHIFT_ROWS] - logits_of(model, encoder, examples[:_SHIFT_ROWS])).mean(0)
    model.cpu()
    with torch.no_grad():
        last.weight.mul_(config.target_scale)
        last.bias.add_(shift).mul_(config.target_scale).add_(config.target_mean)
    return model, last
