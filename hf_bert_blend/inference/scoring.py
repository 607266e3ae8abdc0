"""A model's answers on labelled rows, turned into results that can be shared and examples that cannot."""

from collections import defaultdict
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.cautions import Caution, listed
from ..base.records import Evidence, Json, LabelResult, Results, Routing
from ..base.tasks import Answers, Task, task_of
from ..base.texts import shown, text_key
from ..io.grouping import grouped
from ..io.options import ReadOptions, ReadSettings
from ..io.other_label import NONE_OF_THESE, unknown_as_other
from ..io.reading import read_like
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, with_new_labels
from ..report.verdict import contest_metric, labels_never_true
from ..stats.calibration import calibration_error, reliability
from ..stats.intervals import metric_intervals, out_of_fold_inflation, share_interval
from ..stats.label_decisions import labels_unreviewed
from ..stats.recall_floors import has_label, is_held_back
from ..stats.selective_prediction import DEFAULT_TARGET, TABLE_TARGETS, Judged, goes_unreviewed, routing_for
from .baselines import baseline_scores
from .predictor import Predictor

_LOWER_TARGETS = (0.85, 0.8, 0.7)
SKIPPED_SHARE = 0.05  # of a random sample, that may be left without a label
_PAIRS = 8
_PAIR_EXAMPLES = 2
_MISTAKES = 20
_WEAK_LABELS = 15
_LAYER_ROWS = 64
_FEW_TEST_ROWS = 100


class Answered(NamedTuple):
    rows: LabelledRows
    judged: Judged

    @property
    def answers(self) -> Answers:
        return self.judged.answers

    def where(self, kept: np.ndarray) -> "Answered":
        answers, novelty, is_unusual = self.judged
        judged = Judged(Answers(*(part[kept] for part in answers)), novelty[kept], is_unusual[kept])
        return Answered(self.rows.select(np.flatnonzero(kept)), judged)


class Scores(NamedTuple):
    results: Results
    examples: Json  # these quote the user's rows
    cautions: list[Caution]


def rows_for(
    predictor: Predictor, data: object, reading: ReadSettings, split: str, as_given: bool = False
) -> LabelledRows:
    """Read labelled rows in the model's columns and with its task. `split` chooses among a source's own.

    A label that the model lacks becomes its label for texts that fit none, if it has one, unless `as_given`.
    """
    options = ReadOptions(**reading.reading())
    rows = read_like(data, options, predictor.columns, predictor.task.name, predictor.labels, split)
    return rows if as_given else unknown_as_other(rows, predictor.labels, predictor.other)


def rows_to_score(rows: LabelledRows) -> tuple[LabelledRows, list[Caution]]:
    """Keep the fair rows, and group their near-duplicates. Where too few are fair, keep all, with a caution."""
    fair = rows.fair()
    chosen = f"{len(rows) - len(fair):,} of the {len(rows):,} rows were picked for review, and are harder than usual"
    cautions = []
    if len(rows) > len(fair) >= FEWEST_SCORED:
        rows = fair
        cautions.append(Caution("chosen_rows", f"{chosen}. Only the others are scored."))
    elif len(rows) > len(fair):
        text = f"{chosen}, so the scores are a lower bound. For true ones, label 100 rows from review with --random."
        cautions += [Caution("understated", text)]
    rows, _, repeats = grouped(rows)
    return rows, cautions + repeats


def skipped_rows(rows: LabelledRows, seen: np.ndarray) -> str | None:
    """Say so if a sheet's random rows have gaps. Those are often the texts that fit no label, so the rest flatter."""
    if not (drawn := rows.provenance.drawn):
        return None
    # `review` draws in the order of the keys, so a lower one without a label was passed over.
    keys = np.setdiff1d([text_key(text) for text in rows.unlabelled], [*seen, *rows.keys])
    if (skipped := int((keys < max(drawn)).sum())) <= SKIPPED_SHARE * len(drawn):
        return None
    fix = f"Where no label fits, put {NONE_OF_THESE!r}." if task_of(rows.task).exclusive else "Label each of them."
    return f"{skipped:,} of the random rows in {rows.source} have no label, so the others are no fair sample. {fix}"


def answered_by(predictor: Predictor, rows: LabelledRows, read: list[np.ndarray] | None = None) -> Answered:
    """Have the model answer the rows. `read` is its logits and novelty for them, if they are at hand."""
    logits, novelty = read or predictor.logits_and_novelty(rows.texts())
    return Answered(rows, predictor.judge(logits, novelty, predictor.truncation(rows.texts())[1]))


def collapse_cautions(task: Task, predicted: np.ndarray, targets: np.ndarray, head: str) -> list[Caution]:
    """Give a caution if the model gives few of the labels, or nearly always one answer. The arrays are shaped alike."""

    def commonest_share(values: np.ndarray) -> float:
        return float(np.unique(values, axis=0, return_counts=True)[1].max() / len(values))

    labels = len(np.unique(targets))
    given = len(np.unique(predicted))
    narrow = task.exclusive and given * 5 <= labels
    if not narrow and not (commonest_share(predicted) >= 0.98 > commonest_share(targets) + 0.02):
        return []
    fault = (
        f"uses only {given} of {labels} labels" if narrow and given > 1 else "gives nearly every row the same answer"
    )
    fix = "Use `--head blend`" if head != "blend" else "Label more rows of the answers that it misses"
    tuning = "or, if it was fine-tuned, try a lower --learning-rate or more --epochs"
    return [Caution("collapsed", f"The model {fault}: it has not learnt the task. {fix} {tuning}.")]


class Graded:
    """A model's answers beside the rows' true labels. `names` are the model's labels, and then any that it lacks."""

    def __init__(self, rows: LabelledRows, answers: Answers, labels: list[str]) -> None:
        self.rows = rows
        self.task = task_of(rows.task)
        self.names = with_new_labels(labels, rows)
        self.targets = rows.targets(self.names)
        self.predicted = self.task.widened(answers.predicted, len(self.names))
        self.answers = answers._replace(predicted=self.predicted)
        self.correct = self.task.correct(self.predicted, self.targets)

    def example(self, index: int, characters: int = 300) -> Json:
        """Quote one row with its answer, for the report."""
        return {
            "row": int(self.rows.numbers[index]),
            "text": shown(self.rows.text(index), characters),
            "label": self.task.spelt(self.targets[index], self.names),
            "predicted": self.task.spelt(self.predicted[index], self.names),
            "score": float(self.answers.confidence[index]),
            "file": Path(self.rows.file_of(index)).name,
        }


def _per_label(graded: Graded, routing: Routing | None, is_unusual: np.ndarray) -> list[LabelResult]:
    """Score each label that a row has, the worst first."""
    answers = graded.answers
    groups = graded.rows.groups
    is_auto = np.tile(goes_unreviewed(routing, answers, is_unusual)[:, None], len(graded.names))
    is_auto[:, : answers.scores.shape[1]] |= labels_unreviewed(routing, answers, is_unusual)
    results = []
    for index, name in enumerate(graded.names):
        is_true = has_label(graded.targets, index)
        is_given = has_label(graded.predicted, index)
        if not len(hits := is_given[is_true]):
            continue
        result = LabelResult(
            label=name,
            rows=len(hits),
            precision=float(hits.sum() / is_given.sum()) if is_given.any() else None,
            recall=float(hits.mean()),
            recall_interval=share_interval(hits, None if groups is None else groups[is_true]),
            f1=float(2 * hits.sum() / (len(hits) + is_given.sum())),
            slipped=int((~hits & is_auto[is_true, index]).sum()),
        )
        if routing and (floors := [floor for floor in routing.get("floors", []) if floor["index"] == index]):
            result["held_back"] = int(is_held_back(floors, answers).sum())
        results.append(result)
    return sorted(results, key=lambda result: (result["f1"], -result["rows"]))


def _routing_results(graded: Graded, routing: Routing, evidence: Evidence, is_unusual: np.ndarray) -> Results:
    """Count the rows that `routing` lets through, and those that the threshold for each other target would."""

    def counted(routing: Routing) -> Routing:
        is_right = graded.correct[goes_unreviewed(routing, graded.answers, is_unusual)]
        return {
            **routing,
            "routed": len(is_right),
            "wrong": int((~is_right).sum()),
            "coverage": len(is_right) / len(graded.rows),
            "precision": float(is_right.mean()) if len(is_right) else None,
        }

    table = {target: routing_for(evidence, target) for target in TABLE_TARGETS}
    if table[TABLE_TARGETS[0]]["threshold"] is None:  # then show the first target that is within reach
        lower = [routing_for(evidence, target) for target in _LOWER_TARGETS]
        table |= [(one["target_precision"], one) for one in lower if one["threshold"] is not None][:1]
    table[routing["target_precision"]] = routing
    results: Results = {"routing": counted(routing), "routing_table": [counted(table[key]) for key in sorted(table)]}
    if "label_cuts" in routing:
        is_auto = labels_unreviewed(routing, graded.answers, is_unusual)
        is_yes = graded.predicted[:, : is_auto.shape[1]]
        results["label_routing"] = {
            "cells": is_auto.size,
            "routed": int(is_auto.sum()),
            "yeses": int(is_yes.sum()),
            "routed_yeses": int((is_auto & is_yes).sum()),
            "wrong": int((is_auto & (is_yes != graded.targets[:, : is_auto.shape[1]])).sum()),
        }
    return results


def _other_rows(graded: Graded, predictor: Predictor, is_auto: np.ndarray) -> Json:
    """Count the rows that fit none of the model's labels, and those of them that are routed, and so are mistakes."""
    is_other = graded.targets >= len(predictor.labels) - (predictor.other is not None)
    return {
        "rows": int(is_other.sum()),
        "share": float(is_other.mean()),
        "interval": share_interval(is_other, graded.rows.groups),
        "routed": int((is_other & is_auto).sum()),
        "found": int((is_other & graded.correct).sum()),
    }


def _examples(graded: Graded, per_label: list[LabelResult]) -> Json:
    """Quote the worst mistakes, the most confused pairs of labels, and a missed row of each of the weakest labels."""
    task, names, targets = graded.task, graded.names, graded.targets
    mistakes = [graded.example(row) for row in task.worst_rows(graded.answers, targets)[:_MISTAKES]]
    if not task.routes:
        return {"mistakes": mistakes, "points": np.column_stack([targets, graded.predicted])[:1000].tolist()}
    examples: Json = {"pairs": [], "mistakes": mistakes, "missed": {}}
    confused = defaultdict(list)
    for pair, row in task.confusions(graded.predicted, targets):
        confused[pair].append(row)
    for (true, given), rows in sorted(confused.items(), key=lambda item: -len(item[1]))[:_PAIRS]:
        some = [graded.example(row) for row in rows[:_PAIR_EXAMPLES]]
        examples["pairs"].append({"label": names[true], "predicted": names[given], "rows": len(rows), "examples": some})
    for result in per_label[:_WEAK_LABELS]:
        index = names.index(result["label"])
        for row in np.flatnonzero(has_label(targets, index) & ~has_label(graded.predicted, index))[:1]:
            examples["missed"][result["label"]] = graded.example(row, characters=120)
    return examples


def score_answers(
    predictor: Predictor,
    answered: Answered,
    trained: LabelledRows | None,
    evidence: Evidence,
    out_of_fold: bool = False,
) -> Scores:
    """Score a model's answers.

    Args:
        trained: A sample of the training rows, for the baselines.
        evidence: What the routing threshold rests on, for the table of other targets.
        out_of_fold: Whether the answered rows are training rows, each predicted by a model that never saw it.
    """
    rows, (answers, _, is_unusual) = answered
    task = predictor.task
    graded = Graded(rows, answers, predictor.labels)
    predicted, targets = graded.predicted, graded.targets
    inflation = out_of_fold_inflation(len(trained or rows)) if out_of_fold else 1
    results: Results = {
        "out_of_fold": out_of_fold,
        "date": date.today().isoformat(),
        "metrics": task.metrics(predicted, targets),
        "intervals": metric_intervals(task, predicted, targets, rows.groups, inflation),
        "yardsticks": baseline_scores(rows, graded.names, trained, out_of_fold),
        "per_label": _per_label(graded, predictor.routing, is_unusual) if task.has_classes else [],
    }
    if task.routes:
        results["calibration"] = {
            "temperature": predictor.config.get("temperature", 1.0),
            "error": calibration_error(answers.confidence, graded.correct),
            "bins": reliability(answers.confidence, graded.correct),
        }
        results["predicted_counts"] = {
            name: int(has_label(predicted, index).sum()) for index, name in enumerate(predictor.labels)
        }
        routing = predictor.routing or routing_for(evidence, DEFAULT_TARGET)
        results |= _routing_results(graded, routing, evidence, is_unusual)
        if task.exclusive:
            results["other_rows"] = _other_rows(graded, predictor, goes_unreviewed(routing, answers, is_unusual))
    else:
        results["value_range"] = [float(targets.min()), float(targets.max())]
    some = np.linspace(0, len(rows) - 1, min(len(rows), _LAYER_ROWS)).astype(int)
    layers = predictor.layer_contributions(rows.select(some).texts(), answers.scores[some].argmax(1))
    if layers is not None:
        results["layer_contributions"] = np.abs(layers).mean(0).tolist()

    cautions = collapse_cautions(task, predicted, targets, predictor.config["head"])
    cautions += _score_cautions(
        task, results, len(rows), [name for name in predictor.labels if name != predictor.other]
    )
    return Scores(results, _examples(graded, results["per_label"]), cautions)


def _score_cautions(task: Task, results: Results, rows: int, labels: list[str]) -> list[Caution]:
    cautions = []
    metric = contest_metric(task, results)
    ours = results["metrics"][metric]
    if "keywords" not in results["yardsticks"]:
        text = "There is no keyword model to compare with, as the folder does not keep this model's training rows."
        cautions.append(Caution("keywords_missing", text))
    elif (theirs := results["yardsticks"]["keywords"]["metrics"][metric]) > ours + 0.001:
        text = f"The keyword model wins here: {theirs:.3f} against {ours:.3f} ({metric.replace('_', ' ')})."
        cautions.append(Caution("keywords_win", f"{text} More rows or a larger encoder may change that."))
    if rows < _FEW_TEST_ROWS:
        cautions.append(Caution("few_test_rows", f"The scores rest on only {rows} rows: go by the intervals."))
    scored = {row["label"] for row in results["per_label"]}
    if task.routes and (unscored := [name for name in labels if name not in scored]):
        text = f"{len(unscored)} label(s) have no held-out row and cannot be scored: {listed(unscored)}."
        cautions.append(Caution("unscored", text))
    if strays := labels_never_true(results):
        text = f"No scored row has {listed(strays)}, which the model gave. Each such label counts as 0 in macro-F1."
        cautions.append(Caution("unscored", text))
    return cautions
