"""An export is held against its original before it is kept."""

import numpy as np

from ..data.rows import LabelledRows, Text
from ..data.splits import with_new_labels
from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..records import ExportFacts
from ..reporting.results import metric_name
from ..tasks import Task

MAX_LOSS, _MAX_DIFFERENCE = 0.01, 1e-3


def check_parity(original: Predictor, exported: Predictor, texts: list[Text]) -> float:
    """The largest difference in score, on shapes that the trace never saw: one text, a padded batch, a cut one."""
    made_up = ["a", "is this the same answer?", "你好 world " * 9, "a long one, " * original.encoder.max_length]
    texts = [*texts, *((text, made_up[1]) if original.takes_pairs else text for text in made_up)]
    difference = 0.0
    for batch in (texts[:1], texts):
        first, second = (side.answers(side.logits(batch)).scores for side in (original, exported))
        difference = max(difference, float(np.nan_to_num(np.abs(first - second), nan=np.inf).max()))
    if difference > _MAX_DIFFERENCE * original.config.get("target_scale", 1):
        raise BertBlendError(f"The export's scores differ from the original's by {difference:.2g}. It was not saved.")
    return difference


def check_loss(original: Predictor, exported: Predictor, parts: list[LabelledRows]) -> ExportFacts:
    task, names = original.task, original.labels
    for rows in parts:
        names = with_new_labels(names, rows)
    texts = [text for rows in parts for text in rows.texts()]
    targets = np.concatenate([rows.targets(names) for rows in parts])
    before, after = (
        task.metrics(task.widened(side.answers(side.logits(texts)).predicted, len(names)), targets)[task.headline]
        for side in (original, exported)
    )
    return checked_loss(task, before, after, len(texts))


def checked_loss(task: Task, before: float, after: float, rows: int) -> ExportFacts:
    if before - after > MAX_LOSS:
        raise BertBlendError(
            f"int8 lowers {metric_name(task.headline)} from {before:.3f} to {after:.3f} on {rows:,} rows, "
            "which is over a point, so it was not saved. Export without --int8."
        )
    return {"metric": task.headline, "rows": rows, "original": before, "exported": after}
