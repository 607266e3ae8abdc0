"""One look at the training rows, for everything that the recipe derives from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from ..errors import BertBlendError
from ..model.losses import problem_type_of
from .objectives import OBJECTIVES, Objective

Row = Mapping[str, object]
Collate = Callable[[list[Row]], Mapping[str, Tensor]]
_STREAM_SAMPLE, _SURVEY_BATCH, _FROZEN_BATCH_TOKENS = 10_000, 128, 1024


def is_stream(dataset: object) -> bool:
    return isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__")


def _fetch(rows: Sequence[Row], indexes: list[int]) -> list[Row]:
    return rows.__getitems__(indexes) if hasattr(rows, "__getitems__") else [rows[index] for index in indexes]


@dataclass
class Survey:
    rows: Sequence[Row]  # the dataset, or the start of a stream
    collate: Collate
    objective: Objective
    lengths: np.ndarray
    used_tokens: Tensor  # a flag for each row of the vocabulary
    label_sums: Tensor  # how many rows have each label; for regression, the sum of the targets
    label_squares: Tensor
    classes: np.ndarray  # each row's label where it has exactly one, else 0

    @classmethod
    def of(cls, dataset: Sequence[Row], collate: Collate, config: PreTrainedConfig) -> "Survey":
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
            used[[*ids.unique().tolist(), *(config.prefix_ids or [])]] = True
            objective = OBJECTIVES[problem_type_of(config, labels)]
            targets = objective.as_floats(labels, config.num_labels).double()
            classes[here] = objective.strata(targets)
            sums, squares = sums + targets.sum(0), squares + targets.square().sum(0)
        return cls(rows, collate, objective, lengths, used, sums, squares, classes)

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
