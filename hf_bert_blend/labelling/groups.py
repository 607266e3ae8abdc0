"""The groups that a person names, merges, splits or skips, to find out what the labels are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.errors import BertBlendError
from ..io.project_store import UNANSWERED, UNREAD, Answer
from ..stats.clustering import cluster, keywords, typical
from .encoded_project import EncodedProject
from .project import Outdated, label_name, labels_with
from .records import Group

_MOST_GROUPS = 40
_EXAMPLES = 5
Stored = dict[str, Any]  # `rows`, `scale`, `label` and `is_skipped`


def _id_of(group: Stored) -> int:
    """Make an id that changes with the members, so that an outdated tab cannot name rows that it never showed."""
    return (sum(group["rows"]) * 10_007 + len(group["rows"])) % 2**48


class GroupedProject(EncodedProject):
    def _keys(self, group: Stored) -> list[int]:
        return [self.store.key_of[row] for row in group["rows"]]

    def _named_keys(self, group: Stored) -> list[int]:
        """Return the keys of the texts that have the group's name unread."""
        answers = {key: self.store.answers.get(key, UNANSWERED) for key in self._keys(group)}
        return [key for key, answer in answers.items() if answer.kind == UNREAD and group["label"] in answer.labels]

    def _group(self, group: int) -> Stored:
        for stored in self.store.facts["groups"]:
            if _id_of(stored) == group:
                return stored
        raise Outdated("That group is no longer there. It may have been merged or split.")

    def _new_groups(self, wait: bool) -> list[Stored]:
        """Cluster the pool's texts that have no answer of any kind."""
        with self.store.reading() as store:
            reader = self._reader()
            rows = store.texts
            answered = set(store.answers)
        space = reader.wait(reader.pool_size if wait else 1)
        places = np.flatnonzero([rows[index].key not in answered for index in space.pool])
        if not len(places):
            return []
        count = min(math.ceil(math.sqrt(len(places)) / 2), _MOST_GROUPS)
        blank = {"scale": (len(rows) - len(answered)) / len(places), "label": None, "is_skipped": False}
        clusters = cluster(space.smoothed[places].numpy(), count)
        return [blank | {"rows": [rows[index].id for index in space.pool[places[members]]]} for members in clusters]

    def groups(self, *, wait: bool = True) -> list[Group]:
        """List groups of the pool's rows. The first call finds them or, without `wait`, the first once it is read."""
        if (self._reader().has_pool or wait) and not self.store.facts["groups"]:
            new = self._new_groups(wait)
            with self.store.writing() as store:
                store.write({}, {"groups": store.facts["groups"] or new})
        with self.store.reading() as store:
            stored = store.facts["groups"]
            members = [[store.index_of[key] for key in self._keys(group)] for group in stored]
            reader = self._reader()
        texts = [[reader.texts[index] for index in indexes] for indexes in members]
        groups = []
        for group, indexes, words in zip(stored, members, keywords(texts), strict=True):
            examples = typical(reader.space.vectors[indexes].numpy(), _EXAMPLES) if reader.space else [0]
            groups.append(
                Group(
                    id=_id_of(group),
                    size=round(len(indexes) * group["scale"]),
                    keywords=words,
                    examples=[reader.texts[indexes[place]] for place in examples],
                    label=group["label"],
                    named=len(self._named_keys(group)),
                    is_skipped=group["is_skipped"],
                )
            )
        return groups

    def regroup(self, *, wait: bool = True) -> None:
        """Group the rows that still have no label afresh, as after a new file. Named groups stay."""
        new = self._new_groups(wait)
        with self.store.writing() as store:
            named = [group for group in store.facts["groups"] if group["label"]]
            store.change("Grouped the rest again", {}, groups=new + named)

    def _replace_groups(
        self, description: str, old: list[Stored], parts: list[list[int]], name: str | None, is_skipped: bool = False
    ) -> None:
        """Make a group of each of `parts`, in place of `old`. The rows lose their old name, and get `name` unread."""
        store = self.store
        new = [old[0] | {"rows": rows, "label": name, "is_skipped": is_skipped} for rows in parts]
        answers: dict[int, Answer | None] = {}
        for group in old:
            for key in self._named_keys(group):
                kept = tuple(label for label in store.answers[key].labels if label != group["label"])
                answers[key] = Answer(kept, UNREAD) if kept else None
        if name:
            earlier = {key: answers.get(key, store.answers.get(key)) for group in new for key in self._keys(group)}
            # A label that was given through a search was looked at more closely than a group's.
            free = {key: answer for key, answer in earlier.items() if store.takes_several or not answer}
            answers |= self._unread(free, name)
        elif answers:
            description += f", and took the name from {len(answers):,} text(s)"
        groups: list[Stored] = []
        for group in store.facts["groups"]:
            groups += new if group is old[0] else [] if group in old else [group]
        # A withdrawn name that nothing else has is no label, or the model would go on giving it.
        used = {label for answer in (store.answers | answers).values() if answer for label in answer.labels}
        withdrawn = {group["label"] for group in old} - used - {group["label"] for group in groups}
        labels = labels_with(store, [name] if name else [])
        labels = {label: words for label, words in labels.items() if words is not None or label not in withdrawn}
        store.change(description, answers, groups=groups, labels=labels)

    def name_group(self, group: int, label: object) -> None:
        """Give a group's rows a label unread, as `accept` does. Several groups may have one label."""
        with self.store.writing() as store:
            name = label_name(label, store.labels)
            stored = self._group(group)
            self._replace_groups(f"Named a group “{name}”", [stored], [stored["rows"]], name)

    def skip_group(self, group: int) -> None:
        """Set a group aside, without a name. Its rows may still be asked."""
        with self.store.writing():
            stored = self._group(group)
            self._replace_groups("Skipped a group", [stored], [stored["rows"]], None, is_skipped=True)

    def merge_groups(self, groups: Sequence[int]) -> None:
        """Make one group of several. It keeps their name, if they have only one between them."""
        if len(set(groups)) < 2:
            raise BertBlendError("Choose two groups or more to merge.")
        with self.store.writing():
            old = [self._group(group) for group in dict.fromkeys(groups)]
            names = {group["label"] for group in old} - {None}
            rows = list(dict.fromkeys(row for group in old for row in group["rows"]))
            self._replace_groups(f"Merged {len(old)} groups", old, [rows], names.pop() if len(names) == 1 else None)

    def split_group(self, group: int) -> None:
        """Make two groups of one, neither with a name."""
        with self.store.reading():
            rows = self._group(group)["rows"]
            texts = [self._row(row).text for row in rows]
        reader = self._reader()
        halves = cluster(reader.wait().project(reader.encode(texts)).numpy(), 2)
        if len(halves) < 2:
            raise BertBlendError("This group's texts are all alike, so it cannot be split.")
        with self.store.writing():
            parts = [[rows[place] for place in half] for half in halves]
            self._replace_groups("Split a group", [self._group(group)], parts, None)
