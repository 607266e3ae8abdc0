"""Several files as one, and which label wins where rows disagree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress

import numpy as np

from ..base.cautions import listed
from ..base.tasks import task_of
from ..base.texts import text_key
from .provenance import Provenance
from .reviewed import CORRECTED
from .rows import LabelledRows
from .store import StoredTexts, TextStore


def _joined_soft_labels(parts: Sequence[LabelledRows], names: list[str]) -> np.ndarray | None:
    """A part with hard labels gets probabilities of 0 and 1."""
    if all(part.soft_labels is None for part in parts):
        return None
    targets = [part.training_targets(names) for part in parts]
    return np.concatenate([np.eye(len(names))[values] if values.ndim == 1 else values for values in targets])


def _joined_weights(parts: Sequence[LabelledRows]) -> np.ndarray | None:
    """Only the first part can have any. The other rows, such as those for the label names, get its mean."""
    weights = parts[0].weights
    return None if weights is None else np.append(weights, [weights.mean()] * sum(map(len, parts[1:])))


def _joined_groups(parts: Sequence[LabelledRows]) -> np.ndarray | None:
    """In a part that has none, each text is a group of its own."""
    has_any = any(part.groups is not None for part in parts)
    return np.concatenate([part.fold_groups() for part in parts]).astype(np.int64) if has_any else None


def _joined_files(parts: Sequence[LabelledRows], starts: list[int]) -> list[tuple[int, str]]:
    """A part may itself have been joined from several."""
    return [
        (start + int(np.searchsorted(part.places, place)), name)
        for start, part in zip(starts, parts, strict=False)
        for place, name in part.files or [(0, part.source)]
    ]


def _without_known_blanks(parts: Sequence[LabelledRows]) -> Iterator[LabelledRows]:
    """Each round of `review` repeats the whole file. A text is unlabelled once, and only if no file labels it."""
    met = {key for part in parts for key in part.keys.tolist()}
    for part in parts:
        keys = [text_key(text) for text in part.unlabelled]
        is_new = [key not in met for key in keys]
        met.update(keys)
        flags = iter(is_new)
        left_out = [item for item in part.left_out if item.reason != "blank label" or next(flags, True)]
        texts = TextStore(compress(part.unlabelled, is_new))
        yield replace(part, left_out=left_out, unlabelled=StoredTexts(texts, np.arange(sum(is_new))))


def joined(parts: Sequence[LabelledRows]) -> LabelledRows:
    """For each text, a correction beats a plain label, and then the later file wins."""
    first = parts[0]
    if len(parts) == 1:
        return _without_overruled(first, np.zeros(len(first), dtype=int))
    pool = max(parts, key=lambda part: len(part.unlabelled))
    parts = list(_without_known_blanks(parts))
    sizes = [len(part) for part in parts]
    store = TextStore(chain(*(map(p.text, range(len(p))) for p in parts), *(part.unlabelled for part in parts)))
    names = list(dict.fromkeys(name for part in parts for name in part.label_counts()))
    doubts = [doubt for part in parts for doubt in part.doubts]
    if new := [name for name in names if name not in first.label_names]:
        doubts.append(f"{listed(new)}: not a label in {first.source}. If that is a slip, mend it, or add --rename.")
    doubts += [f"{part.source} has no labelled row." for part in parts if not part and not part.columns.get("label")]
    starts = [0, *accumulate(sizes)]
    renames = {old: new for part in parts for old, new in part.columns.get("renames", {}).items()}
    rows = replace(
        first,
        columns=first.columns | {"renames": renames} if renames else first.columns,
        source=", ".join(part.source for part in parts),
        label_names=first.label_names + new,
        store=store,
        places=np.arange(sum(sizes)),
        numbers=np.concatenate([part.numbers for part in parts]).astype(np.int64),
        keys=np.concatenate([part.keys for part in parts]).astype(np.int64),
        labels=[label for part in parts for label in part.labels],
        left_out=[item._replace(file=item.file or part.source) for part in parts for item in part.left_out],
        notes=[f"{part.source}: {line}" for part in parts for line in (f"{len(part):,} labelled rows.", *part.notes)],
        unlabelled=StoredTexts(store, np.arange(sum(sizes), sum(sizes) + sum(len(p.unlabelled) for p in parts))),
        pool=pool.pool or pool.source,
        doubts=doubts,
        soft_labels=_joined_soft_labels(parts, first.label_names + new),
        weights=_joined_weights(parts),
        groups=_joined_groups(parts),
        are_names=any(part.are_names for part in parts),
        corrected=np.concatenate(
            [start + np.flatnonzero(np.isin(p.places, p.corrected)) for start, p in zip(starts, parts, strict=False)]
        ),
        files=_joined_files(parts, starts),
        provenance=Provenance.joined([(part.provenance, part.keys.tolist()) for part in parts]),
    )
    return _without_overruled(rows, np.repeat(np.arange(len(parts)), sizes))


def with_rows_joined(rows: LabelledRows) -> LabelledRows:
    """A multi-label table may have a row for each label of a text. The text then gets them all."""
    task = task_of(rows.task)
    if not task.takes_several or len(rows.corrected) or any(len(task.names_in(label)) != 1 for label in rows.labels):
        return rows
    names: defaultdict[int, set[str]] = defaultdict(set)
    for key, label in zip(rows.keys.tolist(), rows.labels, strict=True):
        names[key].update(task.names_in(label))
    return replace(rows, labels=[tuple(sorted(names[key])) for key in rows.keys.tolist()]).without_repeats()


def _without_overruled(rows: LabelledRows, file: np.ndarray) -> LabelledRows:
    if not len(rows.corrected) and not rows.files:
        return rows
    rank = file + np.isin(rows.places, rows.corrected) * (len(rows.files) + 1)
    winners = {int(rows.keys[row]): row for row in np.argsort(rank, kind="stable").tolist()}
    lost = {
        row: f"duplicate of {rows.whereabouts(winner)}, whose label wins"
        for row, key in enumerate(rows.keys.tolist())
        if rank[row] < rank[winner := winners[key]] and rows.labels[row] != rows.labels[winner]
    }
    notes = [*rows.notes]
    if len(rows.corrected):
        notes.append(f"Corrections: {len(rows.corrected):,} row(s) take their label from {CORRECTED}.")
    if lost:
        notes.append(f"{len(lost):,} earlier label(s) give way to a later one for the same text.")
    return replace(rows.leaving_out(lost), notes=notes)
