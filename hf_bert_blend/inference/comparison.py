"""Which is better on the same rows: one of two models, or one of several heads over their seeds."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from ..base.cautions import Caution, listed
from ..base.errors import BertBlendError
from ..base.records import Json
from ..base.tasks import Task, f1
from ..base.texts import shown
from ..io.rows import LabelledRows
from ..io.splits import apart_from, with_new_labels
from ..stats.intervals import paired_difference, paired_interval
from .kept_rows import seen_keys
from .predictor import Predictor
from .scoring import Answered

_FEWEST_ROWS = 20


def compare_heads(task: Task, runs: dict[str, list[np.ndarray]], targets: np.ndarray) -> Json:
    """Score the heads and test each pair. `runs` has each head's predictions for each seed, shaped like `targets`."""
    heads: dict[str, Json] = {}
    for head, predictions in runs.items():
        scores = [task.score(predicted, targets) for predicted in predictions]
        spread = float(np.std(scores, ddof=1)) if len(scores) > 1 else None
        heads[head] = {"mean": float(np.mean(scores)), "spread": spread, "scores": scores}

    pairs = list(combinations(runs, 2))
    differences = []
    for first, second in pairs:
        interval = None
        verdict = "no difference shown: one seed cannot show one"
        if len(runs[first]) > 1:
            # Several comparisons share the 5% risk of a false verdict.
            paired = paired_difference(task.score, runs[first], runs[second], targets, level=1 - 0.05 / len(pairs))
            interval = [paired.low, paired.high]
            verdict = f"{first if paired.mean > 0 else second} is better" if paired.is_shown else "no difference shown"
        gap = heads[first]["mean"] - heads[second]["mean"]
        differences.append(
            {"first": first, "second": second, "difference": gap, "interval": interval, "verdict": verdict}
        )
    return {
        "metric": task.headline,
        "test_rows": len(targets),
        "heads": heads,
        "differences": differences,
        "cautions": [],
    }


def _labels_differ(predictor: Predictor, other: Predictor, left_out: int) -> Caution:
    parts = [
        f"only {name} has {listed(own)}"
        for name, first, second in (("this one", predictor, other), ("the other", other, predictor))
        if (own := [label for label in first.labels if label not in second.labels])
    ]
    text = f"The two models have different labels: {', and '.join(parts)}."
    rows = f"The comparison leaves out the {left_out:,} rows" if parts[1:] else "One that lacks it misses every row"
    return Caution("labels_differ", f"{text} {rows} with such a label.")


def compare_models(
    predictor: Predictor,
    answered: Answered,
    other: Predictor,
    theirs: LabelledRows,
    held_out: Mapping[int, np.ndarray] | None = None,
) -> tuple[Json, list[Caution]]:
    """Score two models on the same rows. Those that trained either are left out, if enough others remain.

    `theirs` is the same source as the other model reads it, which may be from other columns. `held_out` has its
    out-of-fold logits by their rows' keys, with which the rows that trained it can be compared too.
    """
    task = predictor.task
    rows = answered.rows
    cautions = []
    if (other.task, other.takes_pairs) != (task, predictor.takes_pairs):
        raise BertBlendError("The two models do different tasks, so they cannot be compared.")
    shared = places = np.arange(len(rows))
    if not np.array_equal(rows.numbers, theirs.numbers):  # a row may be blank for only one of them
        _, shared, places = np.intersect1d(rows.numbers, theirs.numbers, return_indices=True)
    if not len(shared):
        raise BertBlendError("No row has a text for both models, which read different columns. Choose with --text.")
    held_out = held_out or {}
    seen = np.append(
        seen_keys(predictor.folder), np.setdiff1d(seen_keys(other.folder), np.fromiter(held_out, np.int64))
    )
    is_new = ~np.isin(rows.keys[shared], seen) & ~np.isin(theirs.keys[places], seen)
    if is_new.sum() < _FEWEST_ROWS and not is_new.all():
        text = "Nearly every row trained one of the two models, so the comparison is unfair. Use rows new to both."
        cautions.append(Caution("overlap", text))
        is_new[:] = True
    elif not is_new.all():
        cautions.append(Caution("overlap", f"The comparison leaves out {(~is_new).sum():,} rows that trained a model."))
    differing = set(predictor.labels) ^ set(other.labels) if task.has_classes else set()
    # A model that only adds labels is better for knowing them. Where each has its own, one may just have been renamed.
    is_nested = differing <= set(predictor.labels) or differing <= set(other.labels)
    unshared = set() if is_nested else differing
    if differing:
        is_comparable = np.array([unshared.isdisjoint(task.names_in(rows.labels[index])) for index in shared])
        cautions.append(_labels_differ(predictor, other, int((is_new & ~is_comparable).sum())))
        if not (is_new := is_new & is_comparable).any():
            raise BertBlendError(f"{cautions[-1].text} No row is left, so the models cannot be compared.")
    kept = shared[is_new]
    rows = rows.select(kept)
    theirs = theirs.select(places[is_new])
    unread = apart_from(theirs, np.fromiter(held_out, np.int64))
    logits = iter(other.logits(unread.texts()))
    other_answers = other.answers(
        np.array([held_out[key] if key in held_out else next(logits) for key in theirs.keys.tolist()])
    )

    # Each model numbers its labels in its own way.
    names = with_new_labels(list(dict.fromkeys(predictor.labels + other.labels)), rows)
    given = ((predictor, answered.answers.predicted[kept]), (other, other_answers.predicted))
    after, before = (task.targets([task.label_of(one, model.labels) for one in own], names) for model, own in given)
    targets = rows.targets(names)
    is_shared = np.array([name not in unshared for name in names])

    def score(predicted: np.ndarray, truth: np.ndarray) -> float:
        if not unshared:
            return task.score(predicted, truth)
        # A label that one model lacks is a mistake on these rows, and must not count as a label of its own too.
        hits, actual, chosen = task.counts(predicted, truth)
        is_counted = is_shared[: len(hits)] & (actual + chosen > 0)
        return float(f1(hits, actual, chosen)[is_counted].sum() / max(is_counted.sum(), 1))

    difference = paired_interval(score, after, before, targets, rows.groups)
    if task.takes_several:
        after, before = after & is_shared, before & is_shared
    progress = task.progress(before, after, targets)
    changed = [
        {
            "row": int(rows.numbers[index]),
            "text": shown(rows.text(index)),
            "label": task.spelt(targets[index], names),
            "before": task.spelt(before[index], names),
            "after": task.spelt(after[index], names),
            "outcome": "fixed" if progress[index] > 0 else "broken" if progress[index] < 0 else "changed",
        }
        for index in np.argsort(progress, kind="stable")
        if progress[index] or (task.has_classes and (before[index] != after[index]).any())
    ]
    return {
        "metric": task.headline,
        "rows": len(rows),
        "this": score(after, targets),
        "other": score(before, targets),
        "difference": difference.mean,
        "interval": [difference.low, difference.high],
        "verdict": "no difference shown" if not difference.is_shown else "better" if difference.mean > 0 else "worse",
        "fixed": int((progress > 0).sum()),
        "broken": int((progress < 0).sum()),
        "changed": changed,
    }, cautions
