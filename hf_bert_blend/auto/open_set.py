"""Teaching a trained model which texts fit no label."""

import numpy as np

from ..inference.calibrating import scaling_on
from ..io.other_label import is_labelled
from ..stats.open_set import fit_boundary, share_of_others
from ..stats.out_of_distribution import FEWEST_ROWS, MOST_ROWS, NOVEL_SHARE
from .fitted import Fitted
from .model_selection import Selected
from .novelty import Embed, Novelty, fit_novelty
from .out_of_fold import OutOfFold
from .processes import Processes
from .training_data import TrainingData


def add_open_set(
    fitted: Fitted,
    data: TrainingData,
    selected: Selected | None,
    out_of_fold: OutOfFold | None,
    embed: Embed,
    processes: Processes,
) -> tuple[Novelty | None, np.ndarray]:
    """Give the model its centres, its boundary and any label for texts that fit none.

    Returns:
        The rows' novelty, and the logits that the model gave the rows that fit no label.
    """
    model, predictor, splits = fitted.model, fitted.predictor(), data.learnt
    unseen = splits.tuning.sample(MOST_ROWS)
    is_scored = bool(out_of_fold and out_of_fold.scales.any())
    others = data.other_rows if is_scored else data.other_rows.sample(MOST_ROWS)
    novelty = fit_novelty(
        fitted, embed, others, selected.refit_distances if selected else None, unseen.texts(), is_scored
    )
    other_logits = processes.logits(predictor, others.texts())
    if not novelty:
        return None, other_logits
    model.config.novel_share = NOVEL_SHARE
    model.keep_novelty(novelty.centres._asdict())
    if not predictor.task.exclusive:
        return novelty, other_logits

    # The boundary is fitted on the best rows that the model has not seen. Without any, it goes by novelty alone.
    if out_of_fold and is_scored:
        rows = out_of_fold.rows.select(np.flatnonzero(out_of_fold.scales))
        logits, scores = out_of_fold.logits.logits[out_of_fold.scales], novelty.of(rows)
    elif len(rows := unseen) >= FEWEST_ROWS:
        logits, scores = processes.shared(fitted.predictor().logits_and_novelty, rows.texts())
    else:
        rows = fitted.made_from().features.data.rows.sample(MOST_ROWS)
        logits, scores, other_logits = np.zeros((len(rows), len(predictor.labels))), novelty.of(rows), 0 * other_logits
    temperature = scaling_on(predictor, rows, logits).temperature
    given = data.splits.train
    boundary = fit_boundary(
        np.concatenate([logits, other_logits]) / temperature,
        np.append(scores, novelty.of(others)),
        np.append(rows.targets(predictor.labels), np.full(len(others), len(predictor.labels))),
        has_label=splits.other is not None,
        other_share=share_of_others(
            is_labelled(given, splits.other), np.isin(given.keys, list(given.provenance.drawn))
        ),
    )
    model.config.boundary = boundary.rescaled(1 / temperature)._asdict()
    if splits.other:
        model.add_label(splits.other)
    return novelty, other_logits
