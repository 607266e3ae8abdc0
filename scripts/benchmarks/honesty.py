"""Do the report's figures hold on fresh rows? Each run trains `TextClassifier`, and holds its claims against the truth.

python scripts/benchmarks/honesty.py DATA frozen --results runs.jsonl

It carries on from the runs that are in --results, and ends with the tables. Two commands with `--part 1/2` and
`--part 2/2` share the work. Features are read once for each text, so a frozen run takes seconds.
"""

import argparse
import csv
import json
import random
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from honesty_tables import print_tables

from hf_bert_blend import BertBlendError, FitSettings, Predictor, TextClassifier, read_dataset, review
from hf_bert_blend.evaluation import assessment, model_selection, scoring
from hf_bert_blend.evaluation.calibration import Calibration, Scaling
from hf_bert_blend.evaluation.selective_prediction import Goal, goes_unreviewed, routing_for
from hf_bert_blend.modeling import from_encoder
from hf_bert_blend.storage.kept_rows import keep_rows
from hf_bert_blend.training import initial_model as building
from hf_bert_blend.training.frozen_features import FrozenEncoder

SETS = ["banking77", "clinc150", "trec", "sst2", "tweeteval_emotion", "ag_news", "cr", "amazon_cf"]
CONDITIONS = ["random", "unlabelled", "reviewed", "templated", "rare"]
SMALL = "sentence-transformers/all-MiniLM-L6-v2"
CHINESE = "google-bert/bert-base-chinese"
SET_ROWS = 4000  # of which the first thousand may train, the second are unlabelled, and the rest are fresh
PART_ROWS = 1000
MAX_LENGTH = 128
RARE_SHARE = 0.02
FLOOR = 0.9
NAMES = ["Ada", "Bruno", "Chloe", "Dmitri", "Elif", "Farah", "Goran", "Hana", "Imani", "Jonas", "Keiko", "Luis"]
NAMES += ["Marta", "Nikhil", "Olga", "Pedro"]
CHINESE_NAMES = [family + given for family in "王李张刘" for given in ("伟", "芳", "秀英", "建国")]
Row = dict[str, str]


@cache
def rows_of(data: Path, name: str, skip: int) -> list[Row]:
    with (data / name / "train.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[skip : skip + SET_ROWS]
    return [row for row in read_dataset(rows).without_repeats() if row["label"] != "oos"]


@cache
def frozen_encoder(encoder: str) -> tuple[FrozenEncoder, dict[str, torch.Tensor]]:
    rows = read_dataset([{"text": "a", "label": "a"}, {"text": "b", "label": "b"}])
    return FrozenEncoder(building.initial_model(encoder, rows, FitSettings(max_length=MAX_LENGTH))), {}


@contextmanager
def without_extras() -> Iterator[None]:
    """Leave out what takes most of a small run's time, and that no figure here rests on. Load each encoder once."""
    baselines = scoring.baseline_scores
    with ExitStack() as stack:
        stack.enter_context(patch.object(FrozenEncoder, "texts_per_second", lambda *_: 1.0))
        stack.enter_context(patch.object(Predictor, "layer_contributions", lambda *_: None))
        stack.enter_context(patch.object(scoring, "baseline_scores", lambda *given: baselines(*given[:2], None, True)))
        stack.enter_context(patch.object(model_selection, "_learning_curve", lambda *_: []))
        for name in ("normal_", "uniform_"):  # random weights, which the pretrained ones and the probe then replace
            stack.enter_context(patch.object(torch.Tensor, name, lambda tensor, *_, **__: tensor.zero_()))
        for module, name in (
            (from_encoder, "_load_encoder"),
            (from_encoder, "tokenizer_of"),
            (building, "load_for_training"),
        ):
            stack.enter_context(patch.object(module, name, cache(getattr(module, name))))
        yield


def predictor_of(classifier: TextClassifier) -> Predictor:
    """On a CPU, a frozen model's answers come from its head and the stored features."""
    predictor = classifier.predictor_
    model = predictor.backend.model
    if classifier.results_["settings"]["steps"] or model.config.num_cues or model.device.type != "cpu":
        return predictor
    reader, known = frozen_encoder(classifier.encoder)

    @torch.no_grad()
    def outputs(texts: Sequence[str], names: Sequence[str], is_whole: bool = False) -> list[np.ndarray]:
        new = [text for text in texts if text not in known]
        known.update(zip(new, reader.layers(new, ""), strict=True))
        layers = torch.stack([known[text] for text in texts]).float()
        logits = model.classifier(((layers - model.model.head.centre) * model.model.head.gain).flatten(1))
        found = {"logits": logits / model.config.temperature, "embeddings": layers[:, -1, 1]}
        return [found[name].numpy() for name in names]

    real = predictor.answers(predictor.logits(["a check"])).scores
    predictor.outputs = outputs
    np.testing.assert_allclose(predictor.answers(predictor.logits(["a check"])).scores, real, atol=0.02)
    return predictor


def judged(classifier: TextClassifier, fresh: list[Row], rare: str | None = None) -> dict[str, Any]:
    """What was claimed, and what is true of the `fresh` rows, where any `rare` label is weighted down to 2%."""
    results = classifier.results_
    if not results["metrics"]:
        return {}
    predictor = predictor_of(classifier)
    logits, novelty = predictor.logits_and_novelty([row["text"] for row in fresh])
    answers = predictor.answers(logits)
    labels = np.array([row["label"] for row in fresh])
    is_right = np.array(predictor.labels)[answers.predicted] == labels
    is_rare = labels == rare
    weights = np.where(is_rare, min(RARE_SHARE / (1 - RARE_SHARE) * (~is_rare).sum() / max(is_rare.sum(), 1), 1), 1)
    weights = weights / weights.sum()
    found = {
        "claimed": results["metrics"]["accuracy"],
        "interval": results["intervals"]["accuracy"],
        "true": float(weights @ is_right),
        "fine_tuned": bool(results["settings"]["steps"]),
        "taught": bool(results["unlabelled"]["used"]),
    }
    order = np.argsort(-answers.confidence)
    shares = weights[order].cumsum()
    for target in (0.9, 0.95):
        is_auto = goes_unreviewed(routing_for(results["routing_evidence"], target), answers, novelty > 1)
        found[f"at {target}"] = {
            "routed": float(weights @ is_auto),
            "right": float(weights @ (is_auto & is_right) / (weights @ is_auto)) if is_auto.any() else None,
            "hindsight": float(shares[(weights * is_right)[order].cumsum() >= target * shares].max(initial=0)),
        }
    if rare in predictor.labels:
        # What `min_recall` adds to the same fit.
        held = classifier._trained.assessment.out_of_fold
        goal = Goal(predictor.labels, 0.95, {rare: FLOOR})
        floored = Calibration.assemble(
            predictor.task, Scaling(), held.calibrated_answers(predictor.task), held, goal, False
        )
        for name, routing in (("no floor", predictor.routing), ("floor", floored.routing)):
            is_auto = goes_unreviewed(routing, answers, novelty > 1)
            found[name] = {"kept": float(1 - (is_auto & ~is_right)[is_rare].mean()), "routed": float(weights @ is_auto)}
    return found


def signed(row: Row, copy: int, is_chinese: bool) -> Row:
    generator = random.Random(f"{copy} {row['text']}")
    number = generator.randrange(10_000, 100_000)
    name = generator.choice(CHINESE_NAMES if is_chinese else NAMES)
    return row | {
        "text": f"{row['text']} 单号{number}，{name}" if is_chinese else f"{row['text']} Ref {number}, {name}"
    }


def write(path: Path, rows: list[Row]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def after_review(rows: list[Row], pool: list[Row], options: dict[str, Any], unlabelled: Any) -> TextClassifier:
    """Three rounds of 100. The models that only pick rows are frozen, and are not cross-validated."""
    truth = {row["text"]: row["label"] for row in pool}
    picking = options | {"epochs": 0, "teacher": None}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = [write(folder / "first.csv", rows)]
        source = write(folder / "pool.csv", [{"text": text} for text in truth])
        for number in range(3):
            labelled = read_dataset(files, label="label")
            with patch.object(assessment, "can_score", lambda *_: False):
                predictor = predictor_of(TextClassifier(**picking).fit(labelled))
            keep_rows(folder, labelled.keys)
            predictor.folder = folder
            review(predictor, source, sheet := folder / f"round {number}.csv", rows=100, keep_order=True, verbose=False)
            with sheet.open(encoding="utf-8-sig", newline="") as file:
                lines = list(csv.DictReader(file))
            for line, (text, label) in zip(lines, truth.items(), strict=True):
                line |= {"text": text, "corrected_label": label if line["review_order"] else ""}
            files.append(write(sheet, lines))
        return TextClassifier(**options).fit(read_dataset(files, label="label"), unlabelled=unlabelled)


def run(rows: list[Row], encoder: str, mode: str, condition: str, size: int, draw: int) -> dict[str, Any]:
    generator = random.Random(draw)
    rows = generator.sample(rows, len(rows))
    training, pool, fresh = rows[:size], rows[PART_ROWS : 2 * PART_ROWS], rows[2 * PART_ROWS :]
    options = {"encoder": encoder, "epochs": 4 if mode == "fine-tuned" else 0, "max_length": MAX_LENGTH, "seed": draw}
    rare = None
    if condition == "templated":  # a ninth of the rows come four times, so that a third are repeats
        training = [(row, 0) for row in rows[: size - size // 3]]
        training += [(rows[index // 3], 1 + index % 3) for index in range(size // 3)]
        training = [signed(row, copy, encoder == CHINESE) for row, copy in generator.sample(training, size)]
        pool, fresh = ([signed(row, 0, encoder == CHINESE) for row in part] for part in (pool, fresh))
    elif condition == "rare":
        rare, count = Counter(row["label"] for row in rows).most_common(2)[1]
        chance = RARE_SHARE / (1 - RARE_SHARE) * (len(rows) - count) / count
        kept = [index for index, row in enumerate(rows) if row["label"] != rare or generator.random() < chance]
        training = [rows[index] for index in kept[:size]]
        pool = [rows[index] for index in kept[size:][: min(PART_ROWS, (len(kept) - size) // 2)]]
        taken = {row["text"] for row in training + pool * (mode == "self-trained")}
        fresh = [row for row in rows if row["text"] not in taken]
    unlabelled = None
    if condition == "unlabelled" or mode == "self-trained":
        options["teacher"] = encoder
        unlabelled = [row["text"] for row in pool]
    if len({row["label"] for row in training}) < 2:
        return {}
    if condition == "reviewed":
        return judged(after_review(training, pool, options, unlabelled), fresh)
    return judged(TextClassifier(**options).fit(training, unlabelled=unlabelled), fresh, rare)


def coin_flips(rows: list[Row], encoder: str, size: int, draw: int) -> dict[str, Any]:
    generator = random.Random(f"{size} {draw}")
    texts = [row["text"] for row in generator.sample(rows[:600], size)]
    classifier = TextClassifier(encoder=encoder, epochs=0, max_length=MAX_LENGTH)
    results = classifier.fit(texts, generator.choices("ab", k=size)).results_
    return {"claimed": results["metrics"]["accuracy"], "interval": results["intervals"]["accuracy"], "true": 0.5}


def read_runs(path: Path) -> list[dict[str, Any]]:
    with suppress(FileNotFoundError):
        return [json.loads(line) for line in path.read_text().splitlines()]
    return []


@without_extras()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("mode", choices=["frozen", "self-trained", "fine-tuned", "coins", "tables"])
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--conditions", nargs="+", default=CONDITIONS, choices=CONDITIONS)
    parser.add_argument("--sizes", nargs="+", type=int)
    parser.add_argument("--draws", type=int)
    parser.add_argument("--first-draw", type=int, default=0)
    parser.add_argument("--encoder")
    parser.add_argument("--skip", type=int, default=0, help="rows of each file. Develop with 4000, on other rows")
    parser.add_argument("--part", default="1/1")
    given = parser.parse_args()
    sizes, draws = {"frozen": ([32, 150, 400, 1000], 5), "coins": ([60, 120, 240], 50)}.get(given.mode, ([400], 1))
    sets, conditions = (["sst2"], ["coins"]) if given.mode == "coins" else (given.sets, given.conditions)
    jobs = product(
        range(given.draws or draws), sets, given.sizes or sizes, conditions if given.mode != "tables" else []
    )
    part, parts = map(int, given.part.split("/"))
    done = [found["job"] for found in read_runs(given.results)]
    for draw, name, size, condition in list(jobs)[part - 1 :: parts]:
        draw += given.first_draw
        encoder = given.encoder or (CHINESE if name == "thucnews" else SMALL)
        job = {"mode": given.mode, "condition": condition, "set": name, "size": size, "draw": draw, "encoder": encoder}
        if job not in done:
            rows = rows_of(given.data, name, given.skip)
            try:
                if given.mode == "coins":
                    found = coin_flips(rows, encoder, size, draw)
                else:
                    found = run(rows, encoder, given.mode, condition, size, draw)
            except BertBlendError as error:
                found = {"refused": str(error)}
            with given.results.open("a") as file:
                file.write(json.dumps({"job": job} | found) + "\n")
    print_tables(read_runs(given.results))


if __name__ == "__main__":
    main()
