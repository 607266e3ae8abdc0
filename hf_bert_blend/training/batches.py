"""Training batches of similar length."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler
from transformers import TrainingArguments
from transformers.trainer_utils import seed_worker

from .dataset_statistics import Collate, DatasetStatistics, Row

_POOL_BATCHES = 8


@dataclass
class OnlyInputs:
    """A collator that first drops the columns that the model does not take, as Trainer's does."""

    collate: Collate
    names: set[str]

    def __call__(self, rows: list[Row]) -> Mapping[str, Tensor]:
        return self.collate(
            [{k: row[k] for k in row if k in self.names} if isinstance(row, Mapping) else row for row in rows]
        )


class SimilarLengthSampler(Sampler[int]):
    """Random batches of similar length. Each epoch depends only on the seed, so a resumed run sees the same ones."""

    def __init__(self, lengths: np.ndarray, batch_size: int, seed: int) -> None:
        self.lengths = lengths
        self.batch_size = batch_size
        self.seed = seed
        self.epoch = 0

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


def similar_length_loader(statistics: DatasetStatistics, batch_size: int, args: TrainingArguments) -> DataLoader:
    """Build Trainer's own loader, but with a `SimilarLengthSampler`. `batch_size` is for each process."""
    step_rows = batch_size * args.gradient_accumulation_steps * args.world_size
    return DataLoader(
        cast(Dataset, statistics.rows),
        batch_size,
        sampler=SimilarLengthSampler(statistics.lengths, step_rows, args.data_seed or args.seed),
        collate_fn=statistics.collate,
        drop_last=args.dataloader_drop_last,
        num_workers=args.dataloader_num_workers,
        pin_memory=args.dataloader_pin_memory,
        persistent_workers=args.dataloader_persistent_workers,
        prefetch_factor=args.dataloader_prefetch_factor,
        multiprocessing_context=args.dataloader_multiprocessing_context,
        worker_init_fn=partial(seed_worker, num_workers=args.dataloader_num_workers, rank=args.process_index),
    )
