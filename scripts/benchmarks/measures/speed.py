"""Texts a second, in turns with the stock `pipeline`, so that the ratio outlasts a machine's changes of pace."""

import time
from collections.abc import Callable
from statistics import median

from .ours import Fit, Predict
from .peers import untrained_pipeline
from .quality import Figures, score
from .rows import Trial, labels, published_draw, texts

ROUNDS = 5
TURN_SECONDS = 1.5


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
