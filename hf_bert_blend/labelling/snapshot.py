"""A project's answers at one moment, and all that follows from them. It needs no lock."""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from ..io.project_store import Answer
from ..training.linear_models import Linear
from .estimates import disagreements, live_score
from .herding import herd
from .live_model import Examples, decided, fit_live_model, margins
from .reader import Progress
from .records import LiveScore

_MOST_EXAMPLES = 3000  # of each kind, so that a refit stays quick
_RESERVED_ROWS = 150  # by then the answers lie so close that no one of them leaves a hole
_UNSURE = 0.75
RANDOM_STEP = 5  # one answer in this many is on a random row


class Snapshot:
    """`answers` and `sample` go by the texts' indexes, and `names` has the blocks of the labels' names."""

    def __init__(
        self,
        progress: Progress,
        labels: dict[str, str | None],
        names: dict[str, Tensor],
        answers: dict[int, Answer],
        sample: list[int],
        takes_several: bool,
    ) -> None:
        self.space, self.vectors, self._is_read = progress
        self.labels = list(labels)
        self.takes_several = takes_several
        self._answers = answers
        self._sample = sample
        read = [index for index in sorted(answers) if self._is_read[index]]
        persons = sorted((index for index in read if answers[index].is_persons), key=lambda i: answers[i].change)
        self._persons = persons[-_MOST_EXAMPLES:]
        machines = [index for index in read if answers[index].is_machines][:_MOST_EXAMPLES]
        values = self._values(self._persons)
        machine_values = self._values(machines)
        directions = torch.zeros(len(labels), self.vectors.shape[1])
        if names:
            directions[[name in names for name in labels]] = self.space.project_names(torch.cat([*names.values()]))
        places = np.full(len(self.vectors), -1)
        places[self.space.pool] = np.arange(len(self.space.pool))
        is_listed = torch.tensor([words is not None for words in labels.values()], dtype=torch.bool)
        self._examples = Examples(
            vectors=self.vectors[self._persons],
            values=values,
            places=torch.from_numpy(places[self._persons]),
            machine_vectors=self.vectors[machines],
            machine_values=machine_values,
            names=directions,
            is_listed=is_listed | machine_values.any(0) | ~values.any(0),
            takes_several=takes_several,
        )
        self.can_answer = bool(values.any() or machine_values.any() or directions.any())

    def _values(self, indexes: list[int]) -> Tensor:
        columns = {name: column for column, name in enumerate(self.labels)}
        values = np.zeros((len(indexes), len(columns)), np.float32)
        for row, index in enumerate(indexes):
            for name in self._answers[index].labels:
                values[row, columns[name]] = 1
        return torch.from_numpy(values)

    @cached_property
    def model(self) -> Linear:
        return fit_live_model(self.space, self._examples)

    def answers_for(self, vectors: Tensor) -> list[list[str]]:
        flags = decided(self.model(vectors), self.takes_several).numpy()
        return [list(compress(self.labels, row)) for row in flags]

    def suggested(self, index: int) -> tuple[str | list[str] | None, list[str]]:
        """The model's answer, and all the labels with the likeliest first."""
        if not (self.can_answer and self._is_read[index]):
            return None, self.labels
        (found,) = self.answers_for(self.vectors[index, None])
        order = self.model(self.vectors[index]).argsort(descending=True, stable=True).tolist()
        return found if self.takes_several else found[0], [self.labels[column] for column in order]

    def chosen(self, is_settled: Tensor) -> Iterator[tuple[int, str]]:
        """`herd`'s picks as indexes, each with its reason.

        They ignore the first random rows. Otherwise no pick would fall near one, and a model that is refitted without
        that row would miss it: on intents, the score came out 18 to 25 points too low at 100 answers.
        """
        reserved = min(_RESERVED_ROWS, len(self.vectors) // RANDOM_STEP)
        seen = self._examples.select(torch.tensor(self._persons) >= reserved)
        found = None
        if (seen.values.any(0) | seen.machine_values.any(0) | seen.names.any(1)).sum() > 1:
            found = margins(fit_live_model(self.space, seen)(self.space.vectors), self.takes_several)
        is_reserved = torch.from_numpy(self.space.pool < reserved)
        for place, uncertainty in herd(self.space.kernel, found, is_settled, is_reserved):
            index = int(self.space.pool[place])
            if uncertainty < _UNSURE:
                yield index, "Typical of texts that have no answer yet"
            elif self.takes_several:
                yield index, "Unsure which labels apply"
            else:
                yield index, "Unsure between " + " and ".join(self.suggested(index)[1][:2])

    @cached_property
    def score(self) -> LiveScore:
        places = {index: place for place, index in enumerate(self._persons)}
        sample = torch.tensor([places[index] for index in self._sample if index in places], dtype=torch.long)
        return live_score(self.space, self._examples, sample)

    @cached_property
    def disagreements(self) -> list[tuple[int, int]]:
        """Pairs of indexes."""
        pairs = disagreements(self.space, self._examples) if len(self._persons) > 2 and self.can_answer else []
        return [(self._persons[first], self._persons[second]) for first, second in pairs]
