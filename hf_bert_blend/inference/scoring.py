"""A model's answers on labelled rows, turned into results that can be shared and examples that cannot."""

from collections import Counter
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..base.cautions import Caution, listed
from ..base.records import ConfusedPair, Evidence, Example, Examples, LabelResult, LabelRouting, Results, Routing
from ..base.tasks import Answers, Task, task_of
from ..base.texts import shown
from ..io.grouping import grouped
from ..io.options import ReadOptions, ReadSettings
from ..io.reading import read_like
from ..io.rows import LabelledRows
from ..io.splits import FEWEST_SCORED, with_new_labels
from ..stats.calibration import calibration_error, reliability
from ..stats.intervals import metric_intervals, out_of_fold_inflation, share_interval
from ..stats.label_decisions import labels_unreviewed
from ..stats.recall_floors import has_label, is_held_back
from ..stats.selective_prediction import DEFAULT_TARGET, TABLE_TARGETS, goes_unreviewed, routing_for
from .baselines import baseline_scores
from .predictor import Predictor

_LOWER_TARGETS = (0.85, 0.8, 0.7)
_PAIRS = 8
_PAIR_EXAMPLES = 2
_MISTAKES = 20
_WEAK_LABELS = 15
_LAYER_ROWS = 64
_FEW_TEST_ROWS = 100


class Answered(NamedTuple):
    rows: LabelledRows
    answers: Answers
    is_unusual: np.ndarray  # novel, or cut and far longer than the training rows. Such a row is never routed


class Scores(NamedTuple):
    results: Results
    examples: Examples  # these quote the user's rows
    cautions: list[Caution]


def rows_for(predictor: Predictor, data: object, reading: ReadSettings, split: str) -> LabelledRows:
    """Labelled rows in the model's columns and with its task. `split` chooses among a source's own."""
    options = ReadOptions(**reading.reading())
    return read_like(data, options, predictor.config.get("columns"), predictor.task.name, predictor.labels, split)


def rows_to_score(rows: LabelledRows) -> tuple[LabelledRows, list[Caution]]:
    """The fair ones, with their near-duplicates grouped. Where too few are fair, all of them, with a caution."""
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


def answered_by(predictor: Predictor, rows: LabelledRows, read: list[np.ndarray] | None = None) -> Answered:
    """`read` is the predictor's logits and novelty for the rows, if they are at hand."""
    logits, novelty = read or predictor.logits_and_novelty(rows.texts())
    return Answered(rows, predictor.answers(logits), (novelty > 1) | predictor.truncation(rows.texts())[1])


def collapse_cautions(task: Task, predicted: np.ndarray, targets: np.ndarray, head: str) -> list[Caution]:
    """A caution if the model gives few of the labels, or nearly always one answer. The arrays are shaped alike."""

    def commonest_share(values: np.ndarray) -> float:
        return float(np.unique(values, axis=0, return_counts=True)[1].max() / len(values))

    labels = len(np.unique(targets))
    given = len(np.unique(predicted))
    narrow = task.exclusive and given * 5 <= labels
    if not narrow and not (commonest_share(predicted) >= 0.98 > commonest_share(targets) + 0.02):
        return []
    uses_few = narrow and given > 1
    found = f"uses only {given} of {labels} labels" if uses_few else "gives nearly every row the same answer"
    fix = "Use `--head blend`" if head != "blend" else "Label more rows of the answers that it misses"
    tuning = "or, if it was fine-tuned, try a lower --learning-rate or more --epochs"
    text = f"The model {found}: it has not learnt the task. {fix} {tuning}."
    return [Caution("collapsed", text)]


def _per_label(
    task: Task, answered: Answered, targets: np.ndarray, names: list[str], routing: Routing | None
) -> list[LabelResult]:
    """The worst first."""
    if not task.has_classes:
        return []
    rows, answers, is_unusual = answered
    is_auto = np.tile(goes_unreviewed(routing, answers, is_unusual)[:, None], len(names))
    is_auto[:, : answers.scores.shape[1]] |= labels_unreviewed(routing, answers, is_unusual)
    found = []
    for index, name in enumerate(names):
        is_true = has_label(targets, index)
        is_given = has_label(answers.predicted, index)
        if is_true.any():
            hits = is_given[is_true]
            found.append(
                LabelResult(
                    label=name,
                    rows=len(hits),
                    precision=float(hits.sum() / is_given.sum()) if is_given.any() else None,
                    recall=float(hits.mean()),
                    recall_interval=share_interval(hits, None if rows.groups is None else rows.groups[is_true]),
                    f1=float(2 * hits.sum() / (len(hits) + is_given.sum())),
                    slipped=int((~hits & is_auto[is_true, index]).sum()),
                )
            )
            if routing and (floors := [floor for floor in routing.get("floors", []) if floor["index"] == index]):
                found[-1]["held_back"] = int(is_held_back(floors, answers).sum())
    return sorted(found, key=lambda row: (row["f1"], -row["rows"]))


def _label_routing(routing: Routing, answered: Answered, targets: np.ndarray) -> LabelRouting:
    is_auto = labels_unreviewed(routing, answered.answers, answered.is_unusual)
    is_wrong = (answered.answers.predicted != targets)[:, : is_auto.shape[1]]
    is_yes = answered.answers.predicted[:, : is_auto.shape[1]]
    return LabelRouting(
        cells=is_auto.size,
        routed=int(is_auto.sum()),
        yeses=int(is_yes.sum()),
        routed_yeses=int((is_auto & is_yes).sum()),
        wrong=int((is_auto & is_wrong).sum()),
    )


def _routed(routing: Routing, answered: Answered, correct: np.ndarray) -> Routing:
    auto = goes_unreviewed(routing, answered.answers, answered.is_unusual)
    precision = float(correct[auto].mean()) if auto.any() else None
    wrong = int((~correct[auto]).sum())
    return {
        **routing,
        "routed": int(auto.sum()),
        "wrong": wrong,
        "coverage": float(auto.mean()),
        "precision": precision,
    }


def _first_within_reach(evidence: Evidence) -> list[float]:
    return [t for t in (TABLE_TARGETS[0], *_LOWER_TARGETS) if routing_for(evidence, t)["threshold"] is not None][:1]


def example_of(
    rows: LabelledRows, index: int, targets: np.ndarray, answers: Answers, names: list[str], characters: int = 300
) -> Example:
    """One row with its answer, for the report."""
    task = task_of(rows.task)
    return {
        "row": int(rows.numbers[index]),
        "text": shown(rows.text(index), characters),
        "label": task.spelt(targets[index], names),
        "predicted": task.spelt(answers.predicted[index], names),
        "score": float(answers.confidence[index]),
        "file": Path(rows.file_of(index)).name,
    }


def _examples(
    task: Task, rows: LabelledRows, answers: Answers, targets: np.ndarray, names: list[str], weakest: list[LabelResult]
) -> Examples:
    example = partial(example_of, rows, targets=targets, answers=answers, names=names)
    mistakes = [example(index) for index in task.worst_rows(answers, targets)[:_MISTAKES]]
    if not task.routes:
        return {"mistakes": mistakes, "points": np.column_stack([targets, answers.predicted])[:1000].tolist()}
    confused = task.confusions(answers.predicted, targets)
    pairs: list[ConfusedPair] = [
        {
            "label": names[pair[0]],
            "predicted": names[pair[1]],
            "rows": count,
            "examples": [example(row) for row in [row for found, row in confused if found == pair][:_PAIR_EXAMPLES]],
        }
        for pair, count in Counter(pair for pair, _ in confused).most_common(_PAIRS)
    ]
    missed = {}
    for label in (found["label"] for found in weakest[:_WEAK_LABELS]):
        index = names.index(label)
        for row in np.flatnonzero(has_label(targets, index) & ~has_label(answers.predicted, index))[:1]:
            missed[label] = example(row, characters=120)
    return {"pairs": pairs, "mistakes": mistakes, "missed": missed}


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
    rows, answers, _ = answered
    task = predictor.task
    names = with_new_labels(predictor.labels, rows)
    targets = rows.targets(names)
    answers = answers._replace(predicted=task.widened(answers.predicted, len(names)))
    answered = answered._replace(answers=answers)
    inflation = out_of_fold_inflation(len(trained or rows)) if out_of_fold else 1
    results: Results = {
        "out_of_fold": out_of_fold,
        "date": date.today().isoformat(),
        "metrics": task.metrics(answers.predicted, targets),
        "intervals": metric_intervals(task, answers.predicted, targets, rows.groups, inflation),
        "yardsticks": baseline_scores(rows, names, trained, out_of_fold),
        "per_label": _per_label(task, answered, targets, names, predictor.routing),
    }
    if task.routes:
        confidence = answers.confidence
        correct = task.correct(answers.predicted, targets)
        results["calibration"] = {
            "temperature": predictor.config.get("temperature", 1.0),
            "error": calibration_error(confidence, correct),
            "bins": reliability(confidence, correct),
        }
        results["predicted_counts"] = {
            name: int(has_label(answers.predicted, index).sum()) for index, name in enumerate(predictor.labels)
        }
        routing = predictor.routing or routing_for(evidence, DEFAULT_TARGET)
        results["routing"] = in_use = _routed(routing, answered, correct)
        results["routing_table"] = [
            in_use
            if target == routing["target_precision"]
            else _routed(routing_for(evidence, target), answered, correct)
            for target in sorted({*TABLE_TARGETS, *_first_within_reach(evidence), routing["target_precision"]})
        ]
        if "label_cuts" in routing:
            results["label_routing"] = _label_routing(routing, answered, targets)
    else:
        results["value_range"] = [float(targets.min()), float(targets.max())]
    some = np.linspace(0, len(rows) - 1, min(len(rows), _LAYER_ROWS)).astype(int)
    layers = predictor.layer_contributions(rows.select(some).texts(), answers.scores[some].argmax(1))
    if layers is not None:
        results["layer_contributions"] = np.abs(layers).mean(0).tolist()

    cautions = collapse_cautions(task, answers.predicted, targets, predictor.config["head"])
    cautions += _score_cautions(task, results, len(rows), predictor.labels)
    return Scores(results, _examples(task, rows, answers, targets, names, results["per_label"]), cautions)


def _score_cautions(task: Task, results: Results, rows: int, labels: list[str]) -> list[Caution]:
    cautions = []
    ours = results["metrics"][task.headline]
    if "keywords" not in results["yardsticks"]:
        text = "There is no keyword model to compare with, as the folder does not keep this model's training rows."
        cautions.append(Caution("keywords_missing", text))
    elif (theirs := results["yardsticks"]["keywords"]["metrics"][task.headline]) > ours + 0.001:
        text = f"The keyword model wins here: {theirs:.3f} against {ours:.3f} ({task.headline.replace('_', ' ')})."
        cautions.append(Caution("keywords_win", f"{text} More rows or a larger encoder may change that."))
    if rows < _FEW_TEST_ROWS:
        cautions.append(Caution("few_test_rows", f"The scores rest on only {rows} rows: go by the intervals."))
    scored = {row["label"] for row in results["per_label"]}
    if task.routes and (unscored := [name for name in labels if name not in scored]):
        text = f"{len(unscored)} label(s) have no test row and cannot be scored: {listed(unscored)}."
        cautions.append(Caution("unscored", text))
    return cautions
