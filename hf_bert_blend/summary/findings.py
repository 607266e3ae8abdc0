"""All that a summary says, as the JSON that `summarise` describes. The page and the workbook are drawn from it."""

import numpy as np

from ..base.records import Json
from ..stats.changes import (
    Contrasts,
    critical_value,
    difference_weights,
    directions,
    is_made_of_unlike_rows,
)
from ..stats.prevalence import Estimate, Z, mean_answer
from ..stats.recall_floors import has_label
from .groups import Groups
from .predicted_file import PredictedFile
from .shares import FEWEST_IN_GROUP, Part, Shares

PAGE = "index.html"
WORKBOOK = "summary.xlsx"
COMMAND = ".command.json"  # that made the page, for the commands that follow it
_DIRECTIONS = {1: "up", -1: "down", 0: None}


def _figures(shares: Shares, part: Part, among: np.ndarray) -> Json:
    """Describe the shares, or the mean, of the rows that `among` flags."""
    counted = shares.widened(mean_answer(shares.task, shares.file.predicted[among], shares.own_labels))
    key, unknown = ("share", [0.0, 1.0]) if shares.task.has_classes else ("value", None)
    by_label = {
        label: {key: value, "interval": unknown if np.isnan(low) else [low, high], "counted": plain}
        for label, value, low, high, plain in zip(
            shares.labels, *np.array([*part.estimate, counted]).tolist(), strict=True
        )
    }
    figures = {"shares": by_label} if shares.task.has_classes else {"shares": {}, "mean": by_label[shares.labels[0]]}
    return {"rows": int(among.sum()), "basis": part.basis, "checked": part.checked, **figures}


def _changes(labels: list[str], change: Estimate) -> Json:
    """Describe the change of each label that has one."""
    figures = zip(labels, *np.array(change).tolist(), directions(change), strict=False)
    return {
        label: {"change": value, "interval": None if np.isnan(low) else [low, high], "direction": _DIRECTIONS[sign]}
        for label, value, low, high, sign in figures
        if not np.isnan(value)
    }


def _doubt_rises(
    shares: Shares, changes: Json, weights: np.ndarray, predicted: np.ndarray, misfit: np.ndarray, is_new: np.ndarray
) -> None:
    """Withdraw, in place, each rise that a new topic may account for. The arrays are [rows], as `weights` is."""
    for index, label in enumerate(shares.labels[: shares.own_labels]):
        entry = changes.get(label, {})
        is_up = entry.get("direction") == "up" and label != shares.other
        if is_up and shares.task.has_classes and shares.is_trusted[index]:
            is_label = has_label(predicted, index) & ~is_new
            if is_made_of_unlike_rows(is_label, weights, misfit):
                entry |= {"direction": None, "through_new_topic": True}


def _note_moved_answers(
    shares: Shares, changes: Json, weights: np.ndarray, predicted: np.ndarray, is_new: np.ndarray
) -> None:
    """Mark, in place, each change that the model's own answers show plainly, and the correction is too unsure of."""
    for index, (label, entry) in enumerate(changes.items()):
        if (
            shares.is_trusted[index]
            and label != shares.other
            and not (entry["direction"] or entry["through_new_topic"])
        ):
            is_given = has_label(predicted, index) & ~is_new
            counted = Contrasts(is_given[:, None] * 1.0, None, True).test(weights, len(changes))
            if (sign := directions(counted)[0]) and 2 * sign * entry["change"] > abs(counted.value[0]):
                entry["answers_moved"] = _DIRECTIONS[sign]


def _reconciled(shares: Shares, by_model: Estimate, first: Estimate, second: Estimate, looks: int) -> Estimate:
    """Return the difference of two figures as they are shown, where checked rows have moved one from the model's.

    The model measures both sides alike, which is the sharper test, so it stands wherever the model is trusted.
    """
    value, low, high = first.less(second, critical_value(looks * len(shares.labels)) / Z)
    _, own_low, own_high = map(shares.widened, by_model)
    low = np.where(shares.is_trusted, np.minimum(own_low, value), low)
    return Estimate(value, low, np.where(shares.is_trusted, np.maximum(own_high, value), high))


def _split(shares: Shares, groups: Groups) -> Json:
    """Hold each group against the rest and, for three periods or more, test for a trend."""
    contrasts = Contrasts(shares.values, shares.quantifier, shares.task.has_classes, shares.file.rows.keys)
    split: Json = {"column": groups.column, "period": groups.period, "groups": {}, "trends": {}}
    signs = shares.predicted, shares.file.misfit, shares.is_new
    for index, name in enumerate(groups.names):
        among = groups.of_row == index
        part = shares.part(among)
        differences = {}
        if min(among.sum(), (~among).sum()) >= FEWEST_IN_GROUP:
            difference = contrasts.test(difference_weights(among, ~among), len(groups.names))
            if shares.checked:
                rest = shares.part(~among).estimate
                difference = _reconciled(shares, difference, part.estimate, rest, len(groups.names))
            differences = _changes(shares.labels, difference)
            _doubt_rises(shares, differences, difference_weights(among, ~among), *signs)
        split["groups"][name] = _figures(shares, part, among) | {"differences": differences}
    if (weights := groups.trend_weights()) is not None:
        trend = contrasts.test(weights)
        trusted = (np.where(shares.is_trusted, shares.widened(end), np.nan) for end in trend)
        split["trends"] = _changes(shares.labels, Estimate(*trusted))
        _doubt_rises(shares, split["trends"], weights, *signs)
    return split


def _since(shares: Shares, earlier: PredictedFile | None) -> Json | None:
    """Compare the shares with an earlier file's or, without one, with those of the rows that measured the model."""
    if earlier:
        before, earlier_keys = shares.values_of(earlier), earlier.rows.keys
        scores, misfit = shares.scores_of(earlier), earlier.misfit
    elif shares.held_out and shares.quantifier:
        scores, _, misfit = shares.held_out
        before, earlier_keys = shares.quantifier.values(scores), np.arange(len(scores))
    else:
        return None
    if min(len(before), len(shares.values)) < FEWEST_IN_GROUP:
        return None
    keys = np.concatenate([shares.file.rows.keys, earlier_keys])
    values = np.concatenate([shares.values, before], dtype=np.float32)
    is_now = np.arange(len(values)) < len(shares.values)
    weights = difference_weights(is_now, ~is_now)
    change = Contrasts(values, shares.quantifier, shares.task.has_classes, keys).test(weights)
    then = shares.by_model(before, earlier_keys).as_shares(shares.task)
    # Each side is made a share by itself, and the change that is shown must be their difference.
    shown = (shares.whole.estimate.value - then.value)[: shares.own_labels]
    change = Estimate(shown, np.minimum(change.low, shown), np.maximum(change.high, shown))
    if shares.checked:
        change = _reconciled(shares, change, shares.whole.estimate, then, 1)
    changes = _changes(shares.labels[: shares.own_labels], change)
    for index, entry in enumerate(changes.values()):
        entry |= {"earlier": float(then.value[index]), "through_new_topic": False, "answers_moved": None}
    if shares.task.has_classes:
        likeliest = scores.argmax(1) if shares.task.exclusive else scores >= (shares.label_thresholds or 0.5)
        predicted = np.concatenate([shares.predicted, likeliest])
        is_new = np.pad(shares.is_new, (0, len(before)))
        _doubt_rises(shares, changes, weights, predicted, np.append(shares.file.misfit, misfit), is_new)
        _note_moved_answers(shares, changes, weights, predicted, is_new)
    return {"source": earlier.rows.name if earlier else None, "rows": len(before), "changes": changes}


def findings_of(shares: Shares, earlier: PredictedFile | None, groupings: list[Groups]) -> Json:
    """Return all the findings but the new topics."""
    findings = _figures(shares, shares.whole, shares.everything) | {
        "source": shares.file.rows.name,
        "task": shares.task.name,
        "labels": shares.labels,
        "other": shares.other,
        "blank": shares.file.rows.blank,
        "held_out_rows": len(shares.held_out.scores) if shares.held_out else 0,
        "rows_to_halve_margin": shares.rows_to_halve_margin(),
        "cautions": shares.cautions(),
    }
    if since := _since(shares, earlier):
        findings["since"] = since
    if splits := [_split(shares, groups) for groups in groupings]:
        findings |= {"by": splits[0], "splits": splits}
    return findings
