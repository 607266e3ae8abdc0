"""Texts a second, in turns with the stock `pipeline`, so that the ratio outlasts a machine's changes of pace."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from .ours import Fit, Predict
from .peers import BASE_ENCODERS, in_int8, untrained_pipeline
from .quality import Figures, score
from .rows import Trial, labels, published_draw, texts

ROUNDS = 5
TURN_SECONDS = 1.5
SAME_SIZE_TEXTS = 200
BATCH_SIZES = (8, 16, 32, 64)


def in_turns(system: Callable[[], float], reference: Callable[[], float]) -> Figures:
    """The system's median rate, and its median ratio to the reference's. The first round only warms both up."""
    rates = [(system(), reference()) for _ in range(1 + ROUNDS)][1:]
    return {"rate": median(own for own, _ in rates), "ratio": median(own / other for own, other in rates)}


def _rate(predict: Predict, batches: list[list[str]]) -> float:
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < TURN_SECONDS:
        count += len(predict(batches[count % len(batches)]))
    return count / seconds


def speed(trial: Trial, fit: Fit) -> Figures:
    draw = published_draw(trial)
    predict, reference, given = fit(trial, draw), untrained_pipeline(trial), texts(draw.scored)
    figures = in_turns(lambda: _rate(predict, [given]), lambda: _rate(reference, [given]))
    figures["one_text_ms"] = 1000 / _rate(predict, [[text] for text in given])
    return figures | {"score": score(trial.data_set.task, labels(draw.scored), list(predict(given)))}


def same_size(trial: Trial, fit: Fit) -> Figures:
    """A frozen base-size model, in turns with the stock `pipeline` of its encoder at that one's best batch size."""
    from transformers import AutoModelForSequenceClassification, pipeline

    encoder, draw = BASE_ENCODERS[trial.data_set.language], published_draw(trial)
    predict = fit(trial._replace(parameters=trial.parameters | {"encoder": encoder, "epochs": 0}), draw)
    given = sorted(texts(draw.scored)[:SAME_SIZE_TEXTS], key=len)
    model = AutoModelForSequenceClassification.from_pretrained(encoder)
    classify = pipeline("text-classification", model, tokenizer=encoder, truncation=True)
    reference = max((partial(classify, batch_size=size) for size in BATCH_SIZES), key=lambda own: _rate(own, [given]))
    figures = in_turns(lambda: _rate(predict, [given]), lambda: _rate(reference, [given]))
    singles = [[text] for text in texts(draw.scored)]
    return figures | {"one_text_ratio": _rate(predict, singles) / _rate(classify, singles)}


def fastest(trial: Trial, fit: Fit) -> Figures:
    """The fastest form of a frozen base-size model, in turns with stock int8 of its encoder, and what it loses."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    encoder, draw = BASE_ENCODERS[trial.data_set.language], published_draw(trial)
    parameters, given = trial.parameters | {"encoder": encoder, "epochs": 0}, texts(draw.scored)
    original, predict = (
        fit(trial._replace(parameters=parameters | form), draw) for form in ({}, {"export": "fastest"})
    )
    before, after = (score(trial.data_set.task, labels(draw.scored), list(own(given))) for own in (original, predict))
    model = AutoModelForSequenceClassification.from_pretrained(encoder).eval()
    reference = in_int8(trial, draw, model, AutoTokenizer.from_pretrained(encoder))
    figures = in_turns(lambda: _rate(predict, [given]), lambda: _rate(reference, [given]))
    return figures | {"original": before, "score": after}
