"""A file's shares beside earlier rows', and each of its groups beside the rest."""

import numpy as np

from ..stats.changes import Contrasts, critical_value, difference_weights, directions, slope_weights
from ..stats.prevalence import Estimate, Z
from .findings import Comparison, Split
from .groups import Groups
from .predicted_file import PredictedFile
from .shares import FEWEST_IN_GROUP, Shares


def _reconciled(shares: Shares, by_model: Estimate, first: Estimate, second: Estimate, looks: int) -> Estimate:
    """The difference of two figures as they are shown, where checked rows have moved one from the model's.

    The model measures both sides alike, which is the sharper test, so it stands wherever the model is trusted.
    """
    if not shares.checked:
        return by_model
    value, low, high = first.less(second, critical_value(looks * len(shares.labels)) / Z)
    _, own_low, own_high = map(shares.widened, by_model)
    low = np.where(shares.is_trusted, np.minimum(own_low, value), low)
    return Estimate(value, low, np.where(shares.is_trusted, np.maximum(own_high, value), high))


def split(shares: Shares, groups: Groups) -> Split:
    parts = [shares.part(name, groups.of_row == index) for index, name in enumerate(groups.names)]
    contrasts = Contrasts(shares.values, shares.quantifier, shares.task.has_classes, shares.file.rows.keys)
    for index, part in enumerate(parts):
        if min(part.rows, len(shares.values) - part.rows) >= FEWEST_IN_GROUP:
            among = groups.of_row == index
            part.difference = contrasts.test(difference_weights(among, ~among), len(parts))
            if shares.checked:
                rest = shares.part("", ~among).estimate
                part.difference = _reconciled(shares, part.difference, part.estimate, rest, len(parts))
    days = groups.days or []
    trend = None
    if len(days) > 2:
        # By the periods' order, so that one mistyped year does not decide the line.
        trend = contrasts.test(slope_weights(np.where(groups.of_row < len(days), groups.of_row, np.nan)))
        trend = Estimate(*(np.where(shares.is_trusted, shares.widened(end), np.nan) for end in trend))
    return Split(groups.column, groups.period, days, parts, trend)


def compare(shares: Shares, earlier: PredictedFile | None) -> Comparison | None:
    """With an earlier file or, without one, with the rows that measured the model."""
    if earlier:
        before = shares.values_of(earlier.scores, earlier.predicted)
    elif shares.held_out and shares.quantifier:
        before = shares.quantifier.values(shares.held_out[0])
    else:
        return None
    if min(len(before), len(shares.values)) < FEWEST_IN_GROUP:
        return None
    earlier_keys = earlier.rows.keys if earlier else np.arange(len(before))
    keys = np.concatenate([shares.file.rows.keys, earlier_keys])
    values = np.concatenate([shares.values, before], dtype=np.float32)
    is_now = np.arange(len(values)) < len(shares.values)
    weights = difference_weights(is_now, ~is_now)
    change = Contrasts(values, shares.quantifier, shares.task.has_classes, keys).test(weights)
    then = shares.estimate(before, earlier_keys).as_shares(shares.task)
    # Each side is made a share by itself, and the change that is shown must be their difference.
    shown = (shares.whole.estimate.value - then.value)[: shares.own_labels]
    change = Estimate(shown, np.minimum(change.low, shown), np.maximum(change.high, shown))
    change = Estimate(
        *(end[: shares.own_labels] for end in _reconciled(shares, change, shares.whole.estimate, then, 1))
    )
    is_through_topic = np.zeros(shares.own_labels, bool)
    if shares.task.has_classes and shares.is_new.any():
        values[np.flatnonzero(shares.is_new)] = 0
        without = Contrasts(values, shares.quantifier, True, keys).test(weights)
        is_through_topic = (directions(change) > 0) & (directions(without) < 1) & shares.is_trusted[: shares.own_labels]
    source = earlier.rows.source.table.name if earlier else None
    return Comparison(source, len(before), then.value[: shares.own_labels], change, is_through_topic)
