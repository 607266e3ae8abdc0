"""Our systems, built as a user would build them."""

import hashlib
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .rows import SMALL_ENCODERS, UNLABELLED_ROWS, Draw, Trial, labels, texts

Predict = Callable[[list[Any]], Sequence[Any]]  # gives each text's label
Fit = Callable[[Trial, Draw], Predict]


def keywords(trial: Trial) -> dict[str, Any]:
    """The system's parameters as `TextClassifier` takes them, over those of the set's conditions."""
    from hf_bert_blend import Recipe

    given: dict[str, Any] = {"seed": trial.seed}
    if "small" in trial.conditions:
        # The small Chinese encoder is of base size, so the multilingual one stands in for it.
        encoder = SMALL_ENCODERS["English" if trial.data_set.language == "English" else "German"]
        given |= {"encoder": encoder, "epochs": 0}
        if "unlabelled" in trial.conditions:
            given["teacher"] = encoder  # a named encoder learns from unlabelled rows only with a teacher
    given |= {name: value for name, value in trial.parameters.items() if name != "export" and "." not in name}
    recipe = {name.removeprefix("recipe."): value for name, value in trial.parameters.items() if "." in name}
    return given | ({"recipe": Recipe(**recipe)} if recipe else {})


def fitted(trial: Trial, draw: Draw, **parameters: Any) -> Any:
    """A `TextClassifier`. The set's conditions decide what else it is given, from the spare rows."""
    from hf_bert_blend import TextClassifier

    spare = draw.spare[:UNLABELLED_ROWS]
    extras: dict[str, Any] = {}
    if "unlabelled" in trial.conditions:
        extras["unlabelled"] = texts(spare)
    if "machine" in trial.conditions:  # it guesses for a third of the rows
        generator = random.Random(trial.seed)
        guessed = [(generator.choice(spare) if generator.random() < 1 / 3 else row).label for row in spare]
        extras["machine_labels"] = (texts(spare), guessed)
    classifier = TextClassifier(task=trial.data_set.task, **keywords(trial) | parameters)
    return classifier.fit(texts(draw.labelled), labels(draw.labelled), **extras)


def estimator(trial: Trial, draw: Draw) -> Predict:
    return fitted(trial, draw).predict


def saved(trial: Trial, draw: Draw) -> Path:
    """The folder of the model or, with the parameter `export`, of that form. A model is trained once for its forms."""
    from hf_bert_blend import export

    identity = repr((draw.labelled, trial.conditions, keywords(trial)))
    model = trial.models / hashlib.sha256(identity.encode()).hexdigest()[:16]
    if not (model / "config.json").exists():
        fitted(trial, draw).save_pretrained(model)
    if not (form := trial.parameters.get("export")):
        return model
    unlabelled = None if form == "int8" else {"text": texts(draw.spare[:UNLABELLED_ROWS])}
    export(model, trial.scratch / form, unlabelled=unlabelled, verbose=False, **{form: True})
    return trial.scratch / form


def predictor(trial: Trial, draw: Draw) -> Predict:
    from hf_bert_blend import Predictor

    loaded = Predictor.from_pretrained(saved(trial, draw))
    return lambda given: [answer["label"] for answer in loaded(given)]
