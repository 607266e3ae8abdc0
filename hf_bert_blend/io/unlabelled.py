"""A bounded, even sample of the texts that have no label."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

from ..base.texts import Text, text_key
from .rows import LabelledRows


class Unlabelled(NamedTuple):
    texts: list[Text]
    given: int
    excluded: int  # those that match a row which is labelled, or set aside
    machine: LabelledRows | None = None  # those with a machine's label, which are not counted above


def sample_unlabelled(texts: Iterable[Text], excluded_keys: set[int], limit: int) -> Unlabelled:
    """Keep the texts with the highest keys, so that next week's sample of much the same rows is much the same."""
    heap: list[int] = []
    kept: dict[int, Text] = {}
    given = excluded = 0
    for text in texts:
        given += 1
        key = text_key(text)
        if key in excluded_keys:
            excluded += 1
        elif key not in kept:
            kept[key] = text
            heapq.heappush(heap, key)
            if len(heap) > limit:
                del kept[heapq.heappop(heap)]
    return Unlabelled([kept[key] for key in sorted(kept)], given, excluded)
