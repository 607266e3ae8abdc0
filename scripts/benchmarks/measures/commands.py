"""Whole commands, each in a process of its own and with no feature cache: their cost, and the cards that they write."""

import json
import os
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from itertools import combinations, cycle, islice
from pathlib import Path
from typing import Any

from .quality import Figures, score
from .rows import Draw, Row, Trial, labels, published_draw, read, texts, write

MANY_LABELS_ROWS = 6000

# A child inherits its parent's peak of memory, so the command is started from a small process.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
used, unit = resource.getrusage(resource.RUSAGE_CHILDREN), 2**20 if sys.platform == "darwin" else 2**10
cost = {"cpu_seconds": used.ru_utime + used.ru_stime, "megabytes": used.ru_maxrss / unit}
print(json.dumps(cost | {"seconds": time.perf_counter() - start}))
"""


def _cost(*arguments: Any) -> Figures:
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "hf_bert_blend", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"BERT_BLEND_CACHE": "off"}))


def command_seconds(*arguments: Any) -> float:
    return _cost(*arguments)["seconds"]


def _flags(trial: Trial) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in trial.parameters.items()]


def _grown(rows: list[Row], count: int) -> list[Row]:
    """`count` rows. Once the set is used up, its rows come again with a number after them, which makes them new."""
    again = (Row(f"{text} {number}", label) for number, (text, label) in enumerate(cycle(rows)))
    return rows[:count] + list(islice(again, max(count - len(rows), 0)))


def scale(trial: Trial, save: Callable[[Trial, Draw], Path]) -> Figures:
    """`train` on so many rows or, with the condition `predict`, `predict` on so many by a model of 1,000."""
    from hf_bert_blend import TextClassifier

    draw = published_draw(trial._replace(size=1000))
    rows = _grown(draw.labelled + draw.spare, trial.size)
    if "predict" in trial.conditions:
        source = write(trial.scratch / "new.csv", rows, has_labels=False)
        return _cost("predict", save(trial, draw), "--input", source, "--output", trial.scratch / "routed.csv")
    model = trial.scratch / "model"
    cost = _cost("train", write(trial.scratch / "rows.csv", rows), "-o", model, *_flags(trial))
    predicted = TextClassifier.from_pretrained(model).predict(texts(draw.scored))
    return cost | {"score": score(trial.data_set.task, labels(draw.scored), predicted)}


def many_labels(trial: Trial, _: Any) -> Figures:
    """`train` on rows that each join two of the set's. The size is the number of labels, each a pair of the set's."""
    generator, by_label = random.Random(trial.seed), defaultdict(list)
    for text, label in read(trial, "train"):
        by_label[label].append(text)
    pairs = generator.sample(list(combinations(sorted(by_label), 2)), trial.size)
    rows = [
        Row(", and ".join(generator.choice(by_label[label]) for label in pair), "_and_".join(pair))
        for pair in islice(cycle(pairs), MANY_LABELS_ROWS)
    ]
    return _cost("train", write(trial.scratch / "rows.csv", rows), "-o", trial.scratch / "model", *_flags(trial))


def card(trial: Trial, _: Any) -> Figures:
    draw, name = published_draw(trial), trial.data_set.name
    train, test = write(trial.scratch / "train.csv", draw.labelled), write(trial.scratch / "test.csv", draw.scored)
    _cost("train", train, "--test", test, "-o", trial.scratch / name, "--dataset-name", name, *_flags(trial))
    return {"card": (trial.scratch / name / "README.md").read_text(encoding="utf-8")}
