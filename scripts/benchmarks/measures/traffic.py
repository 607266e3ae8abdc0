"""Real traffic, in which many texts fit no label.

A set with the condition `known-N` keeps N% of its labels, and the rows of the others fit none. HINT3's sets have such
rows of their own. Their test rows are halved: the even ones are for development, and the odd ones are scored.
"""

import random
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .ours import keywords
from .quality import Figures
from .rows import Draw, Row, Trial, labels, read, shuffled, texts, write

NONE = "NO_NODES_DETECTED"  # as HINT3 spells it
SCORED_ROWS = 1000
REAL_ROWS = 100
CHECKED_ROWS = 150
CHECKS = 20
TARGET = 0.9
WEEKS = 50
WEEK_ROWS = 1000
TOPIC_SHARE = 0.08
NEW_TOPICS = 10

Train = Callable[..., Any]


def classifier(trial: Trial, draw: Draw, **parameters: Any) -> Any:
    from hf_bert_blend import TextClassifier

    encoder = {"encoder": "sentence-transformers/all-mpnet-base-v2", "epochs": 0} if "mpnet" in trial.conditions else {}
    return TextClassifier(**keywords(trial) | encoder | parameters).fit(texts(draw.labelled), labels(draw.labelled))


def _draw(trial: Trial) -> Draw:
    """The training rows, the messages to score, and the other messages."""
    rows, messages = shuffled(trial), read(trial, "test")
    known = [int(name.removeprefix("known-")) for name in trial.conditions if name.startswith("known-")]
    if not known:
        return Draw(rows[: trial.size], messages[1::2], messages[::2])
    names = sorted(set(labels(rows)))
    kept = set(random.Random(trial.seed).sample(names, round(known[0] / 100 * len(names))))
    scored = [row if row.label in kept else Row(row.text, NONE) for row in messages[:SCORED_ROWS]]
    return Draw([row for row in rows if row.label in kept][: trial.size], scored, [])


def _routed(predictor: Any, rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's confidence, and flags for those that are right and for those that are routed."""
    answers = predictor(texts(rows))
    is_right = np.array([answer["label"] for answer in answers]) == np.array(labels(rows))
    confidence = [answer.get("confidence", answer["score"]) for answer in answers]
    return np.array(confidence), is_right, np.array([answer["decision"] == "auto" for answer in answers])


def _after_checking(trial: Trial, model: Any, rows: list[Row]) -> Figures:
    """Calibrate on many draws of the rows, and see each time what is routed of them all."""
    from hf_bert_blend import Predictor, calibrate

    model.save_pretrained(saved := trial.scratch / "model")
    confidence, is_right, _ = _routed(model.predictor_, rows)
    counts = np.arange(1, len(rows) + 1)
    hindsight = counts[is_right[np.argsort(-confidence)].cumsum() >= TARGET * counts].max(initial=0) / len(rows)
    shares, met = [], []
    for draw in range(CHECKS):
        checked = write(trial.scratch / "checked.csv", random.Random(draw).sample(rows, CHECKED_ROWS))
        folder = shutil.copytree(saved, trial.scratch / "copy", dirs_exist_ok=True)
        is_auto = np.zeros(len(rows), bool)
        if calibrate(folder, checked, target_precision=TARGET, verbose=False)["routing"]["threshold"] is not None:
            _, is_right, is_auto = _routed(Predictor.from_pretrained(folder), rows)
        shares.append(is_auto.mean())
        met.append((is_right & is_auto).sum() >= (TARGET - 0.01) * is_auto.sum())
    return {"checked": 100 * np.mean(shares), "met": 100 * np.mean(met), "hindsight": 100 * hindsight}


def _remembering(folder: Path) -> Any:
    """A predictor that reads each text once, however many weeks it is in."""
    from hf_bert_blend import Predictor

    class Remembering(Predictor):
        known: dict[Any, Any] = {}

        def outputs(self, texts: Any, names: Any, is_whole: bool = False) -> Any:
            if new := [text for text in texts if (text, *names) not in self.known]:
                rows = zip(*super().outputs(new, names, is_whole), strict=True)
                self.known |= {(text, *names): row for text, row in zip(new, rows, strict=True)}
            return [np.array(column) for column in zip(*(self.known[text, *names] for text in texts), strict=True)]

    return Remembering.from_pretrained(folder)


def _weeks(trial: Trial, train: Train) -> Figures:
    """In each week a label that the model lacks makes up 8% of the rows. In another, a known label grows by as much."""
    from hf_bert_blend import summarise

    generator, rows = random.Random(trial.seed), shuffled(trial)
    count = round(TOPIC_SHARE * WEEK_ROWS)
    by_label = {name: [row for row in rows if row.label == name] for name in sorted(set(labels(rows)))}
    withheld = generator.sample([name for name, own in by_label.items() if len(own) >= count], NEW_TOPICS)
    known = [row for row in rows if row.label not in withheld]
    train(trial, Draw(known[: trial.size], [], [])).save_pretrained(trial.scratch / "model")
    predictor, rest = _remembering(trial.scratch / "model"), known[trial.size :][: 3 * WEEK_ROWS]

    def summary(added: list[Row]) -> dict[str, Any]:
        usual = generator.sample([row for row in rest if row not in added], 2 * WEEK_ROWS - len(added))
        earlier, now = ({"text": texts(week)} for week in (usual[:WEEK_ROWS], added + usual[WEEK_ROWS:]))
        return summarise(predictor, now, trial.scratch / "summary", since=earlier, verbose=False)

    figures: dict[str, list[bool]] = {"called rising": [], "topic holds": [], "growth found": []}
    for week in range(WEEKS):
        added = generator.sample(by_label[withheld[week % NEW_TOPICS]], count)
        nearest = predictor.labels[np.bincount(predictor.logits(texts(added)).argmax(1)).argmax()]
        found = summary(added)
        figures["called rising"].append(found["since"]["changes"][nearest]["direction"] == "up")
        ranges = [topic.get("interval", (0, 0)) for topic in found["new_topics"]]
        figures["topic holds"].append(sum(low for low, _ in ranges) <= TOPIC_SHARE <= sum(high for _, high in ranges))
        if week % 2:
            unseen = [[row for row in own if row not in known[: trial.size]] for own in by_label.values()]
            growing = generator.choice(
                [own for own in unseen if len(own) >= count and own[0].label in predictor.labels]
            )
            change = summary(growing[:count])["since"]["changes"][growing[0].label]
            figures["growth found"].append(change["direction"] == "up")
    return {name: 100 * np.mean(values) for name, values in figures.items()}


def traffic(trial: Trial, train: Train) -> Figures:
    if "weeks" in trial.conditions:
        return _weeks(trial, train)
    draw = _draw(trial)
    if "real" in trial.conditions:
        draw = draw._replace(labelled=draw.labelled + random.Random(trial.seed).sample(draw.spare, REAL_ROWS))
    model = train(trial, draw, **({"other": NONE} if "other" in trial.conditions else {}))
    _, is_right, is_auto = _routed(model.predictor_, draw.scored)
    figures = {"accuracy": 100 * is_right.mean(), "routed": 100 * is_auto.mean()}
    figures |= {"precision": 100 * is_right[is_auto].mean()} if is_auto.any() else {}
    return figures | (_after_checking(trial, model, draw.scored) if "checked" in trial.conditions else {})
