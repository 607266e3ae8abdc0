"""Distillation of a model of ours into its encoder's own classifier class, whose head cannot hold the blend."""

import copy
import random
import re
import tempfile
from collections.abc import Sequence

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
from ..base.texts import WORD, Text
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
_EXAMPLES_PER_TEXT = 6  # the text itself, and augmented ones
_FEWEST_EXAMPLES = 4000
_OFF_TOPIC_SHARE = 0.25
_COMMON_TOKENS = 12_000  # a vocabulary starts with them
_HEAD_PENALTY = 0.003  # of the ridge regression that starts its last layer


def _deviation(features: Tensor) -> float:
    """Return the features' deviation. Without the floor, a head would magnify a nearly constant input and overshoot."""
    return max(float(features.var(0).mean().sqrt()), 0.2)


def _off_topic(texts: Sequence[Text], encoder: TextEncoder, count: int) -> list[Text]:
    """Make texts like `texts` in length, in which half of the words or more are drawn from the whole vocabulary."""
    generator = random.Random(0)
    tokens = sorted(encoder.tokenizer.get_vocab().items(), key=lambda item: item[1])[:_COMMON_TOKENS]
    words = [word for word in (encoder.tokenizer.decode([index]).strip() for _, index in tokens) if word.isalpha()]

    def changed(text: str) -> str:
        share = generator.uniform(0.5, 1)
        return WORD.sub(lambda word: generator.choice(words) if generator.random() < share else word[0], text)

    chosen = generator.choices(texts, k=count)
    return [changed(text) if isinstance(text, str) else (changed(text[0]), changed(text[1])) for text in chosen]


class StockModel:
    """A stock classifier, which starts with the encoder of `teacher`, the model of `original`.

    Attributes:
        encoder: It keeps only the start of a long text, as the hosts of stock models do.
    """

    def __init__(self, original: Predictor, teacher: PreTrainedModel) -> None:
        self._original = original
        self._teacher = teacher
        own = original.encoder
        window = original.config["max_seq_length"]
        self.encoder = TextEncoder(copy.deepcopy(own.tokenizer), own.pad_id, own.uses_types, window)
        self.encoder.tokenizer.enable_truncation(window)

        set_seed(0)
        config = copy.deepcopy(teacher.config.text_config)
        config.update({"id2label": teacher.config.id2label, "label2id": teacher.config.label2id})
        self.model = AutoModelForSequenceClassification.from_config(config).eval()
        weights = teacher.base_model.encoder.state_dict()
        self.model.base_model.load_state_dict(weights, strict=False)
        copied = {id(weight) for name, weight in self.model.base_model.named_parameters() if name in weights}
        linear_layers = (part for part in self.model.modules() if isinstance(part, nn.Linear))
        self._head = [layer for layer in linear_layers if id(layer.weight) not in copied]

    @torch.no_grad()
    def _inputs_of(self, layer: nn.Linear, texts: Sequence[Text]) -> Tensor:
        """Return the [texts, width] that a layer of the head receives."""
        batches, order, _ = self.encoder.batches(texts, 1024)
        inputs: list[Tensor] = []
        self.model.eval()
        with layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0].float().cpu().clone())):
            for make_batch in batches:
                self.model(**{name: torch.from_numpy(ids).to(self.model.device) for name, ids in make_batch().items()})
        return torch.cat(inputs)[order.argsort()]

    @torch.no_grad()
    def logits(self, texts: Sequence[Text]) -> np.ndarray:
        last = self._head[-1]
        return last(self._inputs_of(last, texts).to(self.model.device)).cpu().numpy()

    @torch.no_grad()
    def rescale(self, scale: float, shift: Tensor | float = 0.0) -> None:
        """Make its logits `scale * logits + shift`."""
        self._head[-1].weight.mul_(scale)
        self._head[-1].bias.mul_(scale).add_(shift)

    @torch.no_grad()
    def fit_head(self, texts: Sequence[Text], targets: Tensor) -> None:
        """Start from the head that best fits the encoder as it is."""
        *inner, last = self._head
        for layer in inner:  # a rotation loses nothing, and at this size tanh is nearly straight
            inputs = self._inputs_of(layer, texts[:_SCALE_ROWS])
            nn.init.orthogonal_(layer.weight, 0.5 / _deviation(inputs))
            if layer.bias is not None:
                layer.bias.copy_(-layer.weight @ inputs.mean(0))
        inputs = self._inputs_of(last, texts)
        fitted = ridge(inputs, Targets.of(targets), _HEAD_PENALTY * len(inputs) * _deviation(inputs) ** 2)
        last.weight.copy_(fitted.weight.T)
        last.bias.copy_(fitted.bias)

    def _fine_tune(self, rows: list[dict[str, object]], tokenizer: PreTrainedTokenizerBase, batch_size: int) -> None:
        """Train the upper layers to carry what the blend reads to the first token. The lower ones stay as they are."""
        model = self.model
        model.config.problem_type = REGRESSION  # the logits themselves are learnt, as they say more than the scores
        for name, weight in model.named_parameters():
            layer = re.search(r"\.layers?\.(\d+)\.", name)
            is_lower = int(layer[1]) < model.config.num_hidden_layers // 2 if layer else ".embeddings." in name
            weight.requires_grad_(not is_lower)
        for dropout in (part for part in model.modules() if isinstance(part, nn.Dropout)):
            dropout.p = 0.0  # no example comes twice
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
        self.model = trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
        self.model.config.problem_type = self._original.task.problem_type

    def learn(self, texts: Sequence[Text], tokenizer: PreTrainedTokenizerBase) -> None:
        """Learn the original's logits for `texts` and for augmented ones."""
        config = self._teacher.config
        # A model knows its own rows by heart, so only new texts show how it decides.
        count = max(min(_EXAMPLES_PER_TEXT * len(texts), _ENOUGH_EXAMPLES), _FEWEST_EXAMPLES, 2 * len(texts))
        examples = [*texts, *augment(texts, count - len(texts), random.Random(0))]
        if self._original.other:  # no mixture of the rows is far from them all
            examples += _off_topic(texts, self.encoder, round(_OFF_TOPIC_SHARE * count))
        random.Random(0).shuffle(examples)
        announce(f"Teaching with {count:,} texts and mixtures of them. The files are then written and checked.")
        logits = np.concatenate(in_steps("Asking the model", self._original.logits, examples))
        targets = (torch.from_numpy(logits) - config.target_mean) / config.target_scale
        self.fit_head(examples[:_HEAD_ROWS], targets[:_HEAD_ROWS])
        pairs = zip(self.encoder.encode(examples), targets.tolist(), strict=True)
        rows = [{**self.encoder.features(row), "labels": target} for row, target in pairs]
        self._fine_tune(rows, tokenizer, batch_size_for(len(texts)))
        # The last steps can leave every answer shifted alike.
        shift = (targets[:_SHIFT_ROWS] - torch.from_numpy(self.logits(examples[:_SHIFT_ROWS]))).mean(0)
        self.model.cpu()
        self.rescale(config.target_scale, shift * config.target_scale + config.target_mean)
