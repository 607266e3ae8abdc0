"""One look at the training rows, for everything that the recipe derives from them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Sampler

from ..errors import BertBlendError
from ..model.losses import MULTI_LABEL, REGRESSION, SINGLE_LABEL, problem_type_of

Collate = Callable[[list[Any]], Mapping[str, Tensor]]
_STREAM_SAMPLE, _SURVEY_BATCH, _FROZEN_BATCH_TOKENS, _POOL_BATCHES = 10_000, 128, 1024, 8


def is_stream(dataset: Any) -> bool:
    return isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__")


def _fetch(rows: Any, indexes: list[int]) -> list[Any]:
    return rows.__getitems__(indexes) if hasattr(rows, "__getitems__") else [rows[index] for index in indexes]


@dataclass
class Survey:
    rows: Any  # the dataset, or the start of a stream
    collate: Collate
    problem_type: str
    lengths: np.ndarray
    used_tokens: Tensor  # a flag for each row of the vocabulary
    label_sums: Tensor  # how many rows have each label; for regression, the sum of the targets
    label_squares: Tensor
    classes: np.ndarray  # each row's label where it has exactly one, else 0

    @classmethod
    def of(cls, dataset: Any, collate: Collate, config: Any) -> "Survey":
        rows = list(islice(dataset, _STREAM_SAMPLE)) if is_stream(dataset) else dataset
        if not len(rows):
            raise BertBlendError("The training dataset is empty.")
        lengths, classes = np.zeros(len(rows), dtype=np.int32), np.zeros(len(rows), dtype=np.int32)
        used = torch.zeros(config.text_config.vocab_size, dtype=torch.bool)
        sums, squares = torch.zeros(2, config.num_labels, dtype=torch.float64)
        for start in range(0, len(rows), _SURVEY_BATCH):
            here = slice(start, min(start + _SURVEY_BATCH, len(rows)))
            batch = collate(_fetch(rows, list(range(here.start, here.stop))))
            if "labels" not in batch or "input_ids" not in batch:
                raise BertBlendError("Each training row needs `input_ids`, and `label` or `labels`. Tokenise first.")
            ids, labels = batch["input_ids"], batch["labels"]
            lengths[here] = batch.get("attention_mask", torch.ones_like(ids)).sum(1).clamp(max=config.max_seq_length)
            used[ids.flatten()] = True
            problem_type = problem_type_of(config, labels)
            if problem_type == SINGLE_LABEL:
                labels = labels.long().view(-1)
                if labels.max() >= config.num_labels:
                    raise BertBlendError(
                        f"A row has the label id {labels.max()}, and num_labels is {config.num_labels}."
                    )
                classes[here] = labels
                sums += labels[labels >= 0].bincount(minlength=config.num_labels)
            else:
                labels = labels.double().view(len(ids), -1)
                sums, squares = sums + labels.sum(0), squares + labels.square().sum(0)
        return cls(rows, collate, problem_type, lengths, used, sums, squares, classes)

    def balanced_weights(self) -> list[float]:
        counts = self.label_sums.clamp(min=1)
        if self.problem_type == REGRESSION:
            raise BertBlendError("Class weights do not apply to a regression.")
        if self.problem_type == MULTI_LABEL:
            return ((len(self.rows) - counts).clamp(min=1) / counts).tolist()
        return (counts.mean() / counts).tolist()

    def target_mean_and_scale(self) -> tuple[float, float]:
        mean = float(self.label_sums.mean()) / len(self.rows)
        variance = float(self.label_squares.mean()) / len(self.rows) - mean**2
        return mean, max(variance, 0) ** 0.5 or 1.0

    def sample_batches(self, size: int, process: int, processes: int) -> Iterator[Mapping[str, Tensor]]:
        """This process's share of a random sample, in which every class has rows."""
        order = np.random.default_rng(0).permutation(len(self.rows))
        by_class = order[np.argsort(self.classes[order], kind="stable")]
        turn = np.arange(len(order)) - np.searchsorted(self.classes[by_class], self.classes[by_class])
        # Shares differ a little between processes, and the warm start stops each at its own limit.
        chosen = order[np.argsort(~np.isin(order, by_class[turn < 5]), kind="stable")][: int(size * 0.97)]
        chosen = chosen[np.argsort(-self.lengths[chosen], kind="stable")]
        batches, start = [], 0
        while start < len(chosen):
            end = start + max(_FROZEN_BATCH_TOKENS // max(int(self.lengths[chosen[start]]), 1), 1)
            batches.append(chosen[start:end].tolist())
            start = end
        return (self.collate(_fetch(self.rows, batch)) for batch in batches[process::processes])


class SimilarLengthSampler(Sampler[int]):
    """Random batches of similar length. Each epoch depends only on the seed, so a resumed run sees the same ones."""

    def __init__(self, lengths: np.ndarray, batch_size: int, seed: int) -> None:
        self.lengths, self.batch_size, self.seed, self.epoch = lengths, batch_size, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        generator = np.random.default_rng([self.seed, self.epoch])
        order = generator.permutation(len(self))
        whole = len(order) - len(order) % self.batch_size
        # Small pools, as length often goes with the label and a batch should still be a mix.
        pools = np.arange(whole) // (self.batch_size * _POOL_BATCHES)
        batches = order[np.lexsort((self.lengths[order[:whole]], pools))].reshape(-1, self.batch_size)
        return map(int, np.concatenate([generator.permutation(batches).ravel(), order[whole:]]))
