"""`summarise` on simulated weeks, which are drawn from training rows that the model has not seen."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .quality import Figures
from .rows import Draw, Row, Trial, labels, shuffled, write

WEEKS = 5
WEEK_ROWS = 1000
CHECKED_ROWS = 150
CONCENTRATION = 2  # of the Dirichlet distribution of a week's mix, for a label of average size
TOPIC_ROWS = 50
PURITY = 0.8


def _summary(trial: Trial, model: Path, week: list[Row], **options: Any) -> dict[str, Any]:
    from hf_bert_blend import summarise

    source = write(trial.scratch / "week.csv", week, has_labels=False)
    return summarise(model, source, trial.scratch / "summary", verbose=False, **options)


def _shifted_week(rows: list[Row], generator: np.random.Generator) -> list[Row]:
    _, ids, counts = np.unique(labels(rows), return_inverse=True, return_counts=True)
    chances = (generator.dirichlet(CONCENTRATION * len(counts) * counts / counts.sum()) / counts)[ids]
    return [rows[at] for at in generator.permutation(generator.choice(len(rows), WEEK_ROWS, False, chances))]


def _share_figures(trial: Trial, model: Path, week: list[Row]) -> list[tuple[str, float]]:
    """For each label, the error of each way to estimate its share, and whether our range holds the truth."""
    true, sampled = Counter(labels(week)), Counter(labels(week[:CHECKED_ROWS]))
    checked = write(trial.scratch / "checked.csv", week[:CHECKED_ROWS])
    figures = []
    for way, options in (("corrected", {}), ("checked", {"checked": checked})):
        for label, found in _summary(trial, model, week, **options)["shares"].items():
            share, (low, high) = true[label] / len(week), found["interval"]
            figures += [(way, abs(found["share"] - share)), (f"{way} holds", low - 1e-9 <= share <= high + 1e-9)]
            figures += [("counted", abs(found["counted"] - share))]
            figures += [("sampled", abs(sampled[label] / CHECKED_ROWS - share))]
    return figures


def _topic_figures(trial: Trial, model: Path, quiet: list[Row], new: list[Row]) -> list[tuple[str, float]]:
    topics = _summary(trial, model, new + quiet[len(new) :])["new_topics"]
    # The new rows come first, and a file's rows are numbered from its header.
    is_found = any(np.mean(np.array(topic["rows"]) <= len(new) + 1) >= PURITY for topic in topics)
    return [("found", is_found), ("false alarm", bool(_summary(trial, model, quiet)["new_topics"]))]


def shares(trial: Trial, save: Callable[[Trial, Draw], Path]) -> Figures:
    """With the condition `new-topic`, the model lacks a label for each week, which then makes up a twentieth of it."""
    generator, rows = np.random.default_rng(trial.seed), shuffled(trial)
    common = sorted(label for label, count in Counter(labels(rows)).items() if count >= TOPIC_ROWS)
    withheld = list(generator.choice(common, WEEKS, replace=False)) if "new-topic" in trial.conditions else []
    known = [row for row in rows if row.label not in withheld]
    model, rest = save(trial, Draw(known[: trial.size], [], [])), known[trial.size :]
    figures = defaultdict(list)
    for week in range(WEEKS):
        if withheld:
            quiet = [rest[at] for at in generator.choice(len(rest), WEEK_ROWS, replace=False)]
            found = _topic_figures(trial, model, quiet, [r for r in rows if r.label == withheld[week]][:TOPIC_ROWS])
        else:
            found = _share_figures(trial, model, _shifted_week(rest, generator))
        for name, value in found:
            figures[name].append(value)
    return {name: 100 * np.mean(values) for name, values in figures.items()}
