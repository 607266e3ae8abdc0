"""What each mechanism that works on frozen features gains: the macro-F1 that is lost when the recipe turns it off.

    python scripts/benchmarks/ablations.py DATA [--encoder NAME] [--unlabelled 1000] [--draws 3] [--only PATTERN]

It reads only the last rows of each set's train.csv, and no test file. Run it again with the same --output to carry on.
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from hf_bert_blend import FitSettings, Recipe, read_dataset
from hf_bert_blend.data.label_names import read_names
from hf_bert_blend.data.rows import LabelledRows
from hf_bert_blend.quiet import quiet_libraries
from hf_bert_blend.recipe import current_recipe, using_recipe
from hf_bert_blend.tasks import SingleLabel
from hf_bert_blend.training.frozen_features import FrozenEncoder
from hf_bert_blend.training.initial_model import initial_model
from hf_bert_blend.training.linear_probe import chunked
from hf_bert_blend.training.planning import make_plan
from hf_bert_blend.training.probe_data import ProbeData
from hf_bert_blend.training.zero_shot import assign_labels

SETS = ("banking77", "clinc150", "trec", "sst2", "tweeteval_emotion", "ag_news")
NAMED_SETS = ("banking77", "clinc150", "tweeteval_emotion", "ag_news")  # their labels' names are plain words
SIZES = (150, 500)
SCORED = 800
# By condition: each mechanism, and the fields that turn it off.
ABLATIONS: dict[str, dict[str, dict[str, object]]] = {
    "labelled rows alone": {
        "Fitted layer weights": {"layer_weighting_steps": 0},
        "The discriminant, beside logistic regression": {"discriminant_penalties": ()},
        "The labels' names": {"names_to_rows": 0},
        "Logit adjustment": {"logit_adjustment": 0},
    },
    "with unlabelled rows": {
        "Label propagation": {"propagation_steps": 0},
        "The discriminant of the pseudo-labels": {"cluster_weight": 0},
        "The off-topic filter": {"off_topic_quantile": None},
    },
    "half of the unlabelled rows off topic": {"The off-topic filter": {"off_topic_quantile": None}},
    "label names alone": {"Soft k-means": {"centroid_steps": 1}},
}


class Development(NamedTuple):
    pool: LabelledRows
    scored: LabelledRows
    frozen: FrozenEncoder
    scored_layers: torch.Tensor
    unlabelled: int


def development_rows(folder: Path, encoder: str, unlabelled: int) -> Development:
    rows = read_dataset(folder / "train.csv").without_repeats()
    rows = rows.select(index for index, label in enumerate(rows.labels) if label != "oos")
    rows.label_names = list(rows.label_counts())
    pool = rows.select(range(max(len(rows) - SCORED - unlabelled - 1000, 0), len(rows) - SCORED))
    scored = rows.select(range(len(rows) - SCORED, len(rows)))
    frozen = FrozenEncoder(initial_model(encoder, pool, FitSettings()))
    return Development(pool, scored, frozen, frozen.layers(scored.texts(), "Reading"), unlabelled)


def probe_score(data: Development, labelled: LabelledRows, texts: list, encoder: str) -> float:
    settings = FitSettings(encoder=encoder, teacher=encoder, epochs=0)
    labelled = replace(labelled, label_names=list(labelled.label_counts()))
    with using_recipe(replace(current_recipe(), cues=0)):  # they read tokens, which the stored features lack
        plan = make_plan(ProbeData(labelled, 0), texts, "en", settings)
    predicted = plan.data.to_model_logits(chunked(plan.probe, data.scored_layers), plan.data.targets).argmax(1)
    names = list(dict.fromkeys(labelled.label_names + data.scored.label_names))
    return SingleLabel().score(predicted, data.scored.targets(names))


def names_score(data: Development, rows: LabelledRows) -> float:
    """Of the sorting itself, which is all that these mechanisms touch."""
    names = read_names(rows.label_names)
    seeds, texts = (data.frozen.layers(part.texts(), "Reading")[:, -1, 1].float() for part in (names, rows))
    one_hot = torch.eye(len(names))[names.targets(rows.label_names)]
    return SingleLabel().score(assign_labels(seeds, one_hot, texts).numpy(), rows.targets(rows.label_names))


def runs(condition: str, draws: int) -> Iterator[tuple[str, int, int]]:
    is_zero_shot = condition == "label names alone"
    for name in NAMED_SETS if is_zero_shot else SETS:
        yield from ((name, size, draw) for size in ([0] if is_zero_shot else SIZES) for draw in range(draws))


def score(sets: dict[str, Development], condition: str, name: str, size: int, draw: int, encoder: str) -> float:
    data = sets[name]
    order = np.random.default_rng([draw, size]).permutation(len(data.pool))
    unlabelled = data.pool.select(order[size : size + data.unlabelled])
    if condition == "label names alone":
        return names_score(data, unlabelled)
    texts = [] if condition == "labelled rows alone" else unlabelled.texts()
    if condition.endswith("off topic"):
        other = sets[SETS[SETS.index(name) - 3]].pool
        half = len(texts) // 2
        texts[half:] = other.select(order[order < len(other)][:half]).texts()
    return probe_score(data, data.pool.select(order[:size]), texts, encoder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--unlabelled", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("runs", "ablations.json"))
    parser.add_argument("--only", default="", help="A regular expression for the mechanisms or conditions.")
    options = parser.parse_args()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    scores = json.loads(options.output.read_text()) if options.output.exists() else {}
    sets = {name: development_rows(options.data / name, options.encoder, options.unlabelled) for name in SETS}

    def remembered(condition: str, run: tuple[str, int, int], fields: dict) -> float:
        key = repr((options.encoder, options.unlabelled, condition, run, fields))
        if key not in scores:
            with using_recipe(Recipe(**fields)):
                scores[key] = score(sets, condition, *run, options.encoder)
            options.output.write_text(json.dumps(scores))
        return scores[key]

    print("| Condition | Mechanism | Gain ± standard error | By set |\n|---|---|---|---|")
    for condition, mechanisms in ABLATIONS.items():
        for mechanism, fields in mechanisms.items():
            if not re.search(options.only, f"{condition}: {mechanism}"):
                continue
            gains = defaultdict(list)
            for run in runs(condition, options.draws):
                gains[run[0]].append(100 * (remembered(condition, run, {}) - remembered(condition, run, fields)))
            every = np.concatenate(list(gains.values()))
            error = every.std(ddof=1) / len(every) ** 0.5
            by_set = ", ".join(f"{name} {np.mean(values):+.1f}" for name, values in gains.items())
            print(f"| {condition} | {mechanism} | {every.mean():+.2f} ± {error:.2f} | {by_set} |", flush=True)


if __name__ == "__main__":
    with quiet_libraries():
        main()
