"""Several files as one, and which label wins where rows disagree."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from ..base.cautions import listed
from ..base.tasks import task_of
from ..base.texts import text_key
from .other_label import NONE_OF_THESE
from .provenance import Provenance
from .reviewed import CORRECTED
from .rows import LabelledRows
from .store import StoredTexts, TextStore


def _without_known_blanks(part: LabelledRows, met: set[int]) -> LabelledRows:
    """Drop the unlabelled texts whose keys are in `met`, and add the others' keys to it."""
    keys = [text_key(text) for text in part.unlabelled]
    is_new = [key not in met for key in keys]
    met.update(keys)
    flags = iter(is_new)
    left_out = [item for item in part.left_out if item.reason != "blank label" or next(flags, True)]
    store = TextStore(compress(part.unlabelled, is_new))
    return replace(part, left_out=left_out, unlabelled=StoredTexts(store, np.arange(len(store))))


def _concatenated(parts: Sequence[LabelledRows]) -> LabelledRows:
    """Put the parts' rows one after another, with the first part's task and columns."""
    first = parts[0]
    pool = max(parts, key=lambda part: len(part.unlabelled))
    # Each round of `review` repeats the whole file. A text is unlabelled once, and only if no file labels it.
    met = {key for part in parts for key in part.keys.tolist()}
    parts = [_without_known_blanks(part, met) for part in parts]
    count = sum(map(len, parts))
    store = TextStore(chain(*(StoredTexts(p.store, p.places) for p in parts), *(p.unlabelled for p in parts)))
    names = list(dict.fromkeys(chain(first.label_names, *(part.label_counts() for part in parts))))
    doubts = [doubt for part in parts for doubt in part.doubts]
    if new := [name for name in names[len(first.label_names) :] if name != NONE_OF_THESE]:
        doubts.append(f"{listed(new)}: not a label in {first.source}. If that is a slip, mend it, or add --rename.")
    doubts += [f"{part.source} has no labelled row." for part in parts if not part and not part.columns.get("label")]
    renames = {old: new for part in parts for old, new in part.columns.get("renames", {}).items()}

    def probabilities(part: LabelledRows) -> np.ndarray:
        targets = part.training_targets(names)
        return np.eye(len(names))[targets] if targets.ndim == 1 else targets

    def files(part: LabelledRows) -> np.ndarray:
        return np.array([part.source], object).repeat(len(part)) if part.files is None else part.files

    has_soft_labels = any(part.soft_labels is not None for part in parts)
    has_groups = any(part.groups is not None for part in parts)
    # A part without weights, such as the label names, gets the mean of the others'.
    given = [part.weights for part in parts if part and part.weights is not None]
    weights = [
        np.full(len(part), np.concatenate(given or [np.ones(1)]).mean()) if part.weights is None else part.weights
        for part in parts
    ]
    return replace(
        first,
        columns=first.columns | {"renames": renames} if renames else first.columns,
        source=", ".join(part.source for part in parts),
        label_names=names,
        store=store,
        places=np.arange(count),
        numbers=np.concatenate([part.numbers for part in parts]),
        keys=np.concatenate([part.keys for part in parts]),
        labels=[label for part in parts for label in part.labels],
        left_out=[item._replace(file=item.file or part.source) for part in parts for item in part.left_out],
        notes=[f"{part.source}: {line}" for part in parts for line in (f"{len(part):,} labelled rows.", *part.notes)],
        unlabelled=StoredTexts(store, np.arange(count, len(store))),
        pool=pool.pool or pool.source,
        doubts=doubts,
        soft_labels=np.concatenate(list(map(probabilities, parts))) if has_soft_labels else None,
        weights=np.concatenate(weights) if given else None,
        groups=np.concatenate([part.fold_groups() for part in parts]) if has_groups else None,
        are_names=any(part.are_names for part in parts),
        is_corrected=np.concatenate([part.is_corrected for part in parts]),
        files=np.concatenate(list(map(files, parts))),
        provenance=Provenance.joined([(part.provenance, part.keys.tolist()) for part in parts]),
    )


def joined(parts: Sequence[LabelledRows]) -> LabelledRows:
    """Join sources into one. For each text, a correction beats a plain label, and then the later source wins."""
    rows = _concatenated(parts) if parts[1:] else parts[0]
    if not parts[1:] and not rows.is_corrected.any():
        return rows
    rank = np.repeat(np.arange(len(parts)), [len(part) for part in parts]) + len(parts) * rows.is_corrected
    winners = {int(rows.keys[row]): row for row in np.argsort(rank, kind="stable").tolist()}
    overruled = {
        row: f"duplicate of {rows.whereabouts(winner)}, whose label wins"
        for row, key in enumerate(rows.keys.tolist())
        if rank[row] < rank[winner := winners[key]] and rows.labels[row] != rows.labels[winner]
    }
    notes = [*rows.notes]
    if corrected := int(rows.is_corrected.sum()):
        notes.append(f"Corrections: {corrected:,} row(s) take their label from {CORRECTED}.")
    if overruled:
        notes.append(f"{len(overruled):,} earlier label(s) give way to a later one for the same text.")
    return replace(rows.leaving_out(overruled), notes=notes)


def with_rows_joined(rows: LabelledRows) -> LabelledRows:
    """Give a text all of its labels, where a multi-label table has a row for each of them."""
    task = task_of(rows.task)
    has_one_each = task.takes_several and all(len(task.names_in(label)) == 1 for label in rows.labels)
    if not has_one_each or rows.is_corrected.any():
        return rows
    names: defaultdict[int, set[str]] = defaultdict(set)
    for key, label in zip(rows.keys.tolist(), rows.labels, strict=True):
        names[key].update(task.names_in(label))
    return replace(rows, labels=[tuple(sorted(names[key])) for key in rows.keys.tolist()]).without_repeats()
