"""Checks of the routing bound and of the reasons, on a trained model.

python scripts/benchmarks/trust.py bound MODEL TEST_FILE      how often the target is missed over resamplings
python scripts/benchmarks/trust.py new-topics MODEL TEST_FILE how many rows with an unknown label go to review
python scripts/benchmarks/trust.py reasons MODEL TEST_FILE    deleting the top words against deleting random ones
"""

import argparse
import random
from typing import Any

import numpy as np

from hf_bert_blend import Predictor, read_dataset
from hf_bert_blend.evaluation.selective_prediction import certify


def bound(predictor: Predictor, rows: Any) -> None:
    """The model's own scores and the test's stand for all texts, so the true precision of a threshold is known."""
    answers, evidence = predictor.answers(predictor.logits(rows.texts())), predictor.evidence()
    confidence = np.concatenate([evidence["confidence"], answers.confidence])
    correct = np.concatenate([evidence["correct"], answers.predicted == rows.targets(predictor.labels)]).astype(bool)
    target, generator, outcomes = predictor.routing["target_precision"], np.random.default_rng(0), []
    for _ in range(200):
        certifying = generator.integers(len(correct), size=len(evidence["correct"]))
        threshold = certify(confidence[certifying], correct[certifying], target)
        routed = confidence >= (np.inf if threshold is None else threshold)
        outcomes.append((routed.any() and correct[routed].mean() < target, routed.mean()))
    missed, coverage = np.mean(outcomes, axis=0)
    print(f"The target was missed in {missed:.1%} of 200 resamplings; on average {coverage:.1%} of rows were routed.")


def new_topics(predictor: Predictor, rows: Any) -> None:
    reviewed = np.array([found["decision"] == "review" for found in predictor(rows.texts())])
    known = np.isin(rows.labels, predictor.labels)
    for name, part in (("an unknown", ~known), ("a known", known)):
        print(f"Of {part.sum()} rows with {name} label, {reviewed[part].mean():.1%} went to review.")


def reasons(predictor: Predictor, rows: Any) -> None:
    texts, generator, drops = rows.texts()[:100], random.Random(0), []
    for text, found in zip(texts, predictor(texts, explain=True), strict=True):
        if len(found["words"]) > 3:
            shortened = [
                "".join(letter for at, letter in enumerate(text) if not any(w["start"] <= at < w["end"] for w in words))
                for words in (found["words"][:3], generator.sample(found["words"], 3))
            ]
            scores = predictor.answers(predictor.logits(shortened)).scores
            drops.append(found["score"] - scores[:, predictor.labels.index(found["label"])])
    top, chance = np.mean(drops, axis=0)
    print(
        f"On {len(drops)} rows the score fell {top:.3f} for the top words, {chance:.3f} at random: {top / chance:.1f}x."
    )


def main() -> None:
    checks = {"bound": bound, "new-topics": new_topics, "reasons": reasons}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("model")
    parser.add_argument("file")
    options = parser.parse_args()
    checks[options.check](Predictor.from_pretrained(options.model), read_dataset(options.file))


if __name__ == "__main__":
    main()
