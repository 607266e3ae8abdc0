"""An update with new rows and a new label, beside training afresh on all the rows."""

import os
import random
import shutil
import time
from typing import Any

import numpy as np

from .quality import Figures
from .rows import Draw, Trial, labels, published_draw, read, texts

NEW_ROWS = 200
NEW_LABEL_ROWS = 30  # of those
SCORED_NEW_LABEL_ROWS = 100


def update(trial: Trial, fit: Any) -> Figures:
    from hf_bert_blend import TextClassifier

    draw = published_draw(trial)
    rows = draw.labelled + draw.spare
    withheld = random.Random(trial.seed).choice(sorted(set(labels(rows))))
    known, own = [row for row in rows if row.label != withheld], [row for row in rows if row.label == withheld]
    old, new = known[: trial.size], own[:NEW_LABEL_ROWS] + known[trial.size :][: NEW_ROWS - NEW_LABEL_ROWS]
    scored = {
        "old": [row for row in draw.scored if row.label != withheld],
        "new": [row for row in read(trial, "test") if row.label == withheld][:SCORED_NEW_LABEL_ROWS],
    }
    fit(trial, Draw(old, [], [])).save_pretrained(kept := trial.scratch / "kept")
    hub = shutil.copytree(kept, trial.scratch / "hub", ignore=shutil.ignore_patterns("report"))

    def afresh() -> Any:
        os.environ["BERT_BLEND_CACHE"] = "off"  # as for someone who has no earlier model
        return fit(trial, Draw(old + new, [], []))

    ways = {
        "kept": lambda: TextClassifier.from_pretrained(kept).partial_fit(texts(new), labels(new)),
        "hub": lambda: TextClassifier.from_pretrained(hub).partial_fit(texts(new), labels(new)),
        "afresh": afresh,
    }
    figures = {}
    for way, train in ways.items():
        start = time.process_time()
        model = train()
        figures[f"{way} seconds"] = time.process_time() - start
        figures |= {
            f"{way} {name}": 100 * np.mean(model.predict(texts(part)) == labels(part)) for name, part in scored.items()
        }
    return figures
