"""Updating a model with new rows: what its folder still knows, the settings that it hands on, and the comparison.

With the inputs that its folder keeps, the model is made again from those and the new rows, on the same encoder. Without
them, as from the Hub, `incremental` adds to its head.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import BertBlendError
from ..base.progress import announce
from ..base.records import Json
from ..inference.comparison import compare_models
from ..inference.kept_rows import INPUTS, kept_out_of_fold, kept_rows, out_of_fold_by_key, seen_keys
from ..inference.predictor import Predictor
from ..inference.scoring import Answered
from ..io.hub.revisions import pinned
from ..io.provenance import Provenance
from ..io.splits import FEWEST_SCORED, apart_from
from ..stats.selective_prediction import Goal
from ..training.recipe import Recipe
from .incremental import prepare_new_rows
from .inputs import Inputs
from .settings import LASTING_OPTIONS, ClassifierSettings, UpdateSettings
from .training_data import TrainingData, prepare_training_data


def changed_options(now: Mapping[str, Any], before: Mapping[str, Any]) -> list[str]:
    """Name the options that decide a model, and whose values differ."""
    return [name for name in (*LASTING_OPTIONS, "encoder", "names", "rename") if repr(now[name]) != repr(before[name])]


def _options_of(model: Predictor) -> Json:
    """Tell a model's options from its config and its results, as far as they show."""
    results, goal = model.results(), Goal.of(model.labels, model.routing)
    settings = results.get("settings", {})
    keeps_choice = len(results.get("candidates", [])) > 1
    return {
        "head": model.config["head"],
        "other": model.other,
        "target_precision": goal.target,
        "min_recall": goal.min_recall or None,
        "dataset_name": results.get("dataset"),
        "class_weights": settings.get("class_weights"),
        "seed": settings.get("seed", 0),
        "epochs": None if keeps_choice or settings.get("steps") else 0,
        "keeps_choice": keeps_choice,
    }


def _inputs_of_an_earlier_release(model: Predictor, folder: Path) -> Inputs | None:
    """Piece them together where the kept training rows are all that the model learnt from."""
    results = model.results()
    rows = kept_rows(folder, "train", model.task.name)
    had_more = results.get("from_names") or results.get("machine_labels") or results.get("unlabelled", {}).get("used")
    if had_more or not rows or len(rows) < results["rows"].get("train", 0):
        return None
    out_of_fold, chosen = kept_out_of_fold(folder), results["rows"].get("chosen", 0)
    unscored = np.setdiff1d(rows.keys, out_of_fold.get("keys", rows.keys[:0])).tolist()
    rows = replace(rows, columns=model.columns, provenance=Provenance(frozenset(unscored if chosen else [])))
    # A frozen model scores every fair row, but for those that had trained its encoder.
    seen = np.setdiff1d(seen_keys(folder), rows.keys).tolist()
    lacks_scores = len(out_of_fold.get("logits", ())) + chosen < len(rows) and len(rows) >= FEWEST_SCORED
    seen += unscored if lacks_scores and not results["settings"]["steps"] else []
    encoder = results["encoder"] and pinned(results["encoder"], results.get("encoder_revision"))
    return Inputs(rows, [], None, [], seen, _options_of(model), encoder)


def _kept_inputs(model: Predictor, folder: Path) -> Inputs | None:
    """Return what the model was made from, unless it has been trained further or its labels renamed since."""
    if model.results().get("labels") != model.labels:
        return None
    return Inputs.load(folder) if (folder / INPUTS).exists() else _inputs_of_an_earlier_release(model, folder)


def _settings(given: ClassifierSettings, changed: Sequence[str], options: Json, encoder: str) -> UpdateSettings:
    values = {field.name: getattr(given, field.name) for field in fields(ClassifierSettings)}
    values |= {name: getattr(ClassifierSettings, name) for name in LASTING_OPTIONS} | options
    values |= {"recipe": Recipe(**options["recipe"]) if options.get("recipe") else None, "encoder": encoder}
    values |= {"names": None, "rename": None}  # the kept rows have had them already
    values |= {name: getattr(given, name) for name in changed}
    values["keeps_choice"] &= "encoder" not in changed
    return UpdateSettings(**values)


def prepare_update(
    model: Predictor, given: ClassifierSettings, changed: Sequence[str], data: object, **companions: Any
) -> tuple[TrainingData, UpdateSettings]:
    """Read the new rows, and return all that the update trains on, with its settings.

    Args:
        changed: The names of those `given` options that the user set for this update. The others are the model's own.
        companions: `test`, `validation`, `unlabelled` and `machine_labels`, as `prepare_training_data` takes them.
    """
    if "export" in model.config:
        raise BertBlendError("An export cannot learn more. Update the model that it was made from, and export that.")
    if not (folder := model.folder):
        raise BertBlendError("The folder that this model was loaded from has been replaced or removed since.")
    if "names" in changed:
        raise BertBlendError("An update takes its new labels from rows. To learn from --names, train afresh.")
    if given.task not in (None, model.task.name):
        raise BertBlendError(f"The model's task is {model.task.name}, and an update cannot make it {given.task}.")
    goal = Goal.of(model.labels, model.routing)  # which `calibrate` may have changed
    aims = {"target_precision": goal.target, "min_recall": goal.min_recall or None} if model.routing else {}
    if not (inputs := _kept_inputs(model, folder)):
        options = _options_of(model)
        changed = [
            name for name in changed if getattr(given, name) != options.get(name, getattr(ClassifierSettings, name))
        ]
        settings = _settings(given, changed, options, str(folder))
        return prepare_new_rows(model, settings, changed, data, **companions), settings

    # A frozen model holds its encoder unchanged, so that need not be fetched.
    is_frozen = not model.results()["settings"]["steps"] and not inputs.options.get("max_layers")
    encoder = str(folder) if is_frozen or not inputs.encoder else inputs.encoder
    runners_up = [tried["name"] for tried in model.results().get("candidates", []) if tried["outcome"] == "finalist"]
    options = {"runners_up": runners_up} | inputs.options | aims
    settings = _settings(given, changed, options | ({"runners_up": None} if "effort" in changed else {}), encoder)
    loaded = [name for name in settings.named_encoders if not (is_frozen and Path(name) == folder.resolve())]
    seen = np.unique(np.concatenate([np.array(inputs.seen, np.int64), *map(seen_keys, loaded)]))
    inputs = replace(inputs, seen=seen.tolist(), encoder=None if "encoder" in changed else inputs.encoder)
    announce(f"Updating: the model is made again from its {len(inputs.rows):,} rows and the new ones.")
    prepared = prepare_training_data(data, settings=settings, earlier=inputs, **companions)
    if companions["validation"] is None and prepared.splits.label_names == model.labels:
        _keep_validation(prepared, model)
    return replace(prepared, earlier=model), settings


def _keep_validation(prepared: TrainingData, model: Predictor) -> None:
    """Let the rows that certified the earlier threshold do so again. They could not speak for a new label."""
    splits = prepared.splits
    tuning, certifying = (kept_rows(model.folder, name, model.task.name) for name in ("tuning", "certifying"))
    if tuning and certifying and not splits.certifying:
        taken = np.append(prepared.rows.keys, splits.test.keys)
        if len(certifying := apart_from(certifying, taken)) >= FEWEST_SCORED:
            splits.tuning, splits.certifying = apart_from(tuning, taken), certifying
            announce(f"The {len(certifying):,} rows that certified the earlier threshold certify this one too.")


def against_earlier(predictor: Predictor, answered: Answered, earlier: Predictor) -> tuple[Json, Json] | None:
    """Compare the models on the scored rows that the earlier one never saw, or answered out of fold.

    Returns:
        The figures, and the examples that quote rows. None where there are too few such rows.
    """
    temperature = earlier.config.get("temperature", 1.0)
    known = {key: logits / temperature for key, logits in out_of_fold_by_key(earlier.folder).items()}
    keys = answered.rows.keys
    is_fair = ~np.isin(keys, seen_keys(earlier.folder)) | np.isin(keys, list(known))
    names = set(predictor.labels) ^ set(earlier.labels)
    is_shared = [names.isdisjoint(predictor.task.names_in(label)) for label in answered.rows.labels]
    if not set(earlier.labels) <= set(predictor.labels):  # some were renamed
        is_fair &= is_shared
    if is_fair.sum() < FEWEST_SCORED:
        return None
    answered = answered.where(is_fair)
    against, _ = compare_models(predictor, answered, earlier, answered.rows, known)
    examples = {"changes": against.pop("changed")}
    return against | {"is_earlier_model": True}, examples
