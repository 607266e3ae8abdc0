"""One look at the training rows, for everything that the recipe derives from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from ..base.batching import token_batches
from ..base.errors import BertBlendError
from ..modeling.remote.losses import problem_type_of
from .objectives import OBJECTIVES, Objective
from .warm_start import SAMPLE_WEIGHT

Row = Mapping[str, object]
Collate = Callable[[list[Row]], Mapping[str, Tensor]]
_STREAM_SAMPLE = 10_000
_BATCH_ROWS = 128
_FROZEN_BATCH_TOKENS = 1024


def is_stream(dataset: object) -> bool:
    """Say whether a dataset can only be iterated, and not indexed."""
    return isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__")


def _fetch(rows: Sequence[Row], indexes: list[int]) -> list[Row]:
    return rows.__getitems__(indexes) if hasattr(rows, "__getitems__") else [rows[index] for index in indexes]


@dataclass
class DatasetStatistics:
    """Made by `of`, in one pass."""

    rows: Sequence[Row]  # the dataset, or the start of a stream
    collate: Collate
    objective: Objective
    lengths: np.ndarray
    label_sums: Tensor  # how many rows have each label; for regression, the sum of the targets
    label_squares: Tensor
    classes: np.ndarray  # each row's label where it has exactly one, else 0

    @classmethod
    def of(cls, dataset: Sequence[Row], collate: Collate, config: PreTrainedConfig) -> "DatasetStatistics":
        rows = list(islice(dataset, _STREAM_SAMPLE)) if is_stream(dataset) else dataset
        if not len(rows):
            raise BertBlendError("The training dataset is empty.")
        lengths = np.zeros(len(rows), dtype=np.int32)
        classes = np.zeros(len(rows), dtype=np.int32)
        sums, squares = torch.zeros(2, config.num_labels, dtype=torch.float64)
        for start in range(0, len(rows), _BATCH_ROWS):
            here = slice(start, min(start + _BATCH_ROWS, len(rows)))
            batch = collate(_fetch(rows, list(range(here.start, here.stop))))
            if "labels" not in batch or "input_ids" not in batch:
                raise BertBlendError("Each training row needs `input_ids`, and `label` or `labels`. Tokenise first.")
            ids = batch["input_ids"]
            labels = batch["labels"]
            mask = batch.get("attention_mask", torch.ones_like(ids))
            lengths[here] = mask.sum(1).clamp(max=config.max_input_length).tolist()
            objective = OBJECTIVES[problem_type_of(config, labels)]
            targets = objective.as_floats(labels, config.num_labels).double()
            classes[here] = objective.strata(targets).tolist()
            weighted = targets * batch.get(SAMPLE_WEIGHT, torch.ones(len(targets)))[:, None]
            sums = sums + weighted.sum(0)
            squares = squares + (weighted * targets).sum(0)
        return cls(rows, collate, objective, lengths, sums, squares, classes)

    def sample_batches(self, size: int, process: int, processes: int) -> Iterator[Mapping[str, Tensor]]:
        """Yield this process's share of a random sample, in which every class has rows."""
        order = np.random.default_rng(0).permutation(len(self.rows))
        by_class = order[np.argsort(self.classes[order], kind="stable")]
        turn = np.arange(len(order)) - np.searchsorted(self.classes[by_class], self.classes[by_class])
        # Shares differ a little between processes, and the warm start stops each at its own limit.
        chosen = order[np.argsort(~np.isin(order, by_class[turn < 5]), kind="stable")][: int(size * 0.97)]
        batches = [chosen[batch].tolist() for batch in token_batches(self.lengths[chosen], _FROZEN_BATCH_TOKENS)]
        return (self.collate(_fetch(self.rows, batch)) for batch in batches[process::processes])
