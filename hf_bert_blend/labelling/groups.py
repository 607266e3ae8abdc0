"""The groups that a person names, merges, splits or skips, to find out what the labels are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.errors import BertBlendError
from ..io.project_store import UNREAD, Answer
from ..stats.clustering import cluster, keywords, typical
from .encoded_project import EncodedProject
from .project import Outdated
from .records import Group

_MOST_GROUPS = 40
_EXAMPLES = 5
Stored = dict[str, Any]  # `rows`, `scale`, `label` and `is_skipped`


def _id_of(group: Stored) -> int:
    """It changes with the members, so that a tab which is out of date cannot name rows that it never showed."""
    return (sum(group["rows"]) * 10_007 + len(group["rows"])) % 2**48


class GroupedProject(EncodedProject):
    def groups(self, *, wait: bool = True) -> list[Group]:
        """Groups of the pool's rows. The first call finds them or, without `wait`, the first once the pool is read."""
        progress = self.progress()
        if not self._store.facts.get("groups") and (wait or progress["read"] >= progress["pool"]):
            found = self._new_groups(wait)
            with self._writing() as store:
                store.write({}, {"groups": store.facts.get("groups") or found})
        with self._reading() as store:
            stored = store.facts.get("groups") or []
            indexes = [self._indexes(group) for group in stored]
            reader = self._current_reader()
        texts = [[reader.texts[index] for index in members] for members in indexes]
        groups = []
        for group, members, own, words in zip(stored, indexes, texts, keywords(texts), strict=True):
            shown = typical(reader.progress.vectors[members].numpy(), _EXAMPLES) if reader.progress else [0]
            groups.append(
                Group(
                    id=_id_of(group),
                    size=round(len(members) * group["scale"]),
                    keywords=words,
                    examples=[own[place] for place in shown],
                    label=group["label"],
                    named=len(self._named_keys(group)),
                    is_skipped=group["is_skipped"],
                )
            )
        return groups

    def _named_keys(self, group: Stored) -> list[int]:
        """Of the texts that have the group's name unread."""
        answers = ((key, self._store.answers.get(key)) for key in map(self._key_of.__getitem__, group["rows"]))
        return [key for key, found in answers if found and found.kind == UNREAD and group["label"] in found.labels]

    def _indexes(self, group: Stored) -> list[int]:
        return [self._index_of[self._key_of[row]] for row in group["rows"]]

    def _new_groups(self, wait: bool) -> list[Stored]:
        """Of the rows that have no answer of any kind."""
        with self._reading() as store:
            reader = self._current_reader()
            rows = self._distinct
            answered = set(store.answers)
        space = reader.wait(lambda found: found.has_pool or not wait).space
        places = np.flatnonzero([rows[index].key not in answered for index in space.pool])
        if not len(places):
            return []
        count = min(math.ceil(math.sqrt(len(places)) / 2), _MOST_GROUPS)
        blank = {"scale": (len(rows) - len(answered)) / len(places), "label": None, "is_skipped": False}
        found = cluster(space.smoothed[places].numpy(), count)
        return [blank | {"rows": [rows[index].id for index in space.pool[places[members]]]} for members in found]

    def regroup(self, *, wait: bool = True) -> None:
        """Group the rows that still have no label afresh, as after a new file. Named groups stay."""
        found = self._new_groups(wait)
        with self._writing() as store:
            named = [group for group in store.facts.get("groups") or [] if group["label"]]
            store.change("Grouped the rest again", {}, groups=found + named)

    def _group(self, group: int) -> Stored:
        for stored in self._store.facts.get("groups") or []:
            if _id_of(stored) == group:
                return stored
        raise Outdated("That group is no longer there. It may have been merged or split.")

    def _replace_groups(self, description: str, old: list[Stored], new: list[Stored]) -> None:
        """The rows lose the label that an old group gave them, and get a new one's, unread."""
        store = self._store
        answers: dict[int, Answer | None] = {}
        for group in old:
            for key in self._named_keys(group):
                kept = tuple(name for name in store.answers[key].labels if name != group["label"])
                answers[key] = Answer(kept, UNREAD) if kept else None
        losing = set(answers)
        for group in (group for group in new if group["label"]):
            keys = [self._key_of[row] for row in group["rows"]]
            # A label that was given through a search was looked at more closely than a group's.
            free = (key for key in keys if store.takes_several or not answers.get(key, store.answers.get(key)))
            answers |= self._unread(free, group["label"], answers)
            losing -= set(keys)
        stored = store.facts["groups"]
        groups = [one for group in stored for one in (new if group is old[0] else [] if group in old else [group])]
        # A withdrawn name that nothing else has is no label, or the model would go on giving it.
        used = {name for answer in (store.answers | answers).values() if answer for name in answer.labels}
        withdrawn = {group["label"] for group in old} - used - {group["label"] for group in groups}
        labels = self._with(group["label"] for group in new if group["label"])
        labels = {name: words for name, words in labels.items() if words is not None or name not in withdrawn}
        description += f", and took the name from {len(losing):,} text(s)" if losing else ""
        store.change(description, answers, groups=groups, labels=labels)

    def name_group(self, group: int, label: object) -> None:
        """Its rows get the label unread, as with `accept`. Several groups may have one label."""
        with self._writing():
            name = self._name(label)
            stored = self._group(group)
            self._replace_groups(f"Named a group “{name}”", [stored], [stored | {"label": name, "is_skipped": False}])

    def skip_group(self, group: int) -> None:
        """Set it aside, without a name. Its rows may still be asked."""
        with self._writing():
            stored = self._group(group)
            self._replace_groups("Skipped a group", [stored], [stored | {"label": None, "is_skipped": True}])

    def merge_groups(self, groups: Sequence[int]) -> None:
        """The result keeps their name, if they have only one between them."""
        if len(set(groups)) < 2:
            raise BertBlendError("Choose two groups or more to merge.")
        with self._writing():
            old = [self._group(group) for group in dict.fromkeys(groups)]
            names = {group["label"] for group in old} - {None}
            rows = list(dict.fromkeys(row for group in old for row in group["rows"]))
            merged = old[0] | {"rows": rows, "label": names.pop() if len(names) == 1 else None, "is_skipped": False}
            self._replace_groups(f"Merged {len(old)} groups", old, [merged])

    def split_group(self, group: int) -> None:
        """Into two, neither with a name."""
        with self._reading():
            stored = self._group(group)
            indexes = self._indexes(stored)
            reader = self._current_reader()
        reader.hurry(indexes)
        vectors = reader.wait(lambda found: found.progress and found.progress.is_read[indexes].all()).vectors
        halves = cluster(vectors[indexes].numpy(), 2)
        if len(halves) < 2:
            raise BertBlendError("This group's texts are all alike, so it cannot be split.")
        with self._writing():
            stored = self._group(group)
            blank = stored | {"label": None, "is_skipped": False}
            self._replace_groups(
                "Split a group", [stored], [blank | {"rows": [stored["rows"][i] for i in h]} for h in halves]
            )
