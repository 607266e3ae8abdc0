import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from ..data.rows import LabelledRows
from ..data.splits import Splits, rows_for_validation
from ..errors import BertBlendError
from ..inference.predictor import Predictor
from ..inference.quiet import quiet_libraries
from ..model.configuration_bert_blend import HEADS
from ..reporting.card import write_card
from ..reporting.page import write_report
from ..reporting.results import loss_curve, model_facts
from ..scoring.routing import DEFAULT_TARGET, check_target
from ..storage.folder import REPORT, RESULTS, write_json
from ..storage.replacing import check_model_output, explained_write_errors, replacing
from .assessing import assess, collapse_cautions
from .calibrating import calibrate
from .encoder_choice import LANGUAGE_NAMES, Start, encoder_name, starting_model
from .fitting import Fit, fit, fit_shorter
from .kept_rows import KEYWORD_ROWS, keep_rows, seen_keys
from .preparing import prepare_rows
from .processes import Processes
from .runs import Run, fingerprint


def training_arguments_for(head: str, seed: int, extra: dict[str, Any] | None, **given: Any) -> dict[str, Any]:
    """The user's settings, checked, under Trainer's names."""
    names = {
        "epochs": "num_train_epochs",
        "batch_size": "per_device_train_batch_size",
        "learning_rate": "learning_rate",
        "gradient_accumulation": "gradient_accumulation_steps",
    }
    given = {name: value for name, value in given.items() if value is not None}
    if head not in HEADS:
        raise BertBlendError(f"The head must be one of {', '.join(HEADS)}, not {head!r}.")
    if not 0 <= seed < 2**32:
        raise BertBlendError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")
    if given.get("class_weights", "balanced") != "balanced":
        raise BertBlendError(f"--class-weights can only be balanced, not {given['class_weights']!r}.")
    if given.get("epochs") == 0 and head != "blend":
        raise BertBlendError(f"--epochs 0 gives the warm start alone, which only `blend` has, not `{head}`.")
    for name in names.keys() & given.keys():
        if not (0 < given[name] < math.inf or (name == "epochs" and given[name] == 0)):
            raise BertBlendError(f"--{name.replace('_', '-')} must be a positive number, not {given[name]}.")
    return {"seed": seed} | {names.get(name, name): value for name, value in given.items()} | (extra or {})


def _check_sizes(max_length: int | None, max_layers: int | str | None) -> None:
    if max_length is not None and max_length < 8:
        raise BertBlendError(f"--max-length must be 8 or more, not {max_length}.")
    if max_layers not in (None, "auto") and not (str(max_layers).isdecimal() and int(str(max_layers)) > 0):
        raise BertBlendError(f"--max-layers must be a positive number or auto, not {max_layers!r}.")


def train(
    data: Any,
    output_dir: str | Path,
    *,
    test: Any = None,
    validation: Any = None,
    encoder: str | Path | None = None,
    head: str = "blend",
    epochs: float | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    gradient_accumulation: int | None = None,
    class_weights: str | None = None,
    max_length: int | None = None,
    max_layers: int | str | None = None,
    target_precision: float = DEFAULT_TARGET,
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    dataset_name: str | None = None,
    training_arguments: dict[str, Any] | None = None,
    verbose: bool = True,
    **read_options: Any,
) -> dict[str, Any]:
    """Train, calibrate and score a classifier, save it in `output_dir`, and return what `results.json` holds.

    `data`, `test` and `validation` are anything that `read_dataset` takes, and `read_options` are its options.
    `training_arguments` overrides fields of `BertBlendTrainingArguments`.
    """
    began, folder, encoder = time.perf_counter(), Path(output_dir).expanduser(), encoder_name(encoder)
    arguments = training_arguments_for(
        head,
        seed,
        training_arguments,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        gradient_accumulation=gradient_accumulation,
        class_weights=class_weights,
    )
    _check_sizes(max_length, max_layers)
    check_target(target_precision)
    processes = Processes(verbose)
    processes.on_main(lambda: check_model_output(folder, overwrite, resume))
    rows, splits = prepare_rows(
        data, test, validation, read_options, seed, encoder, processes.say, max_layers == "auto"
    )
    if max_layers == "auto" and len(splits.tuning) < 20:
        raise BertBlendError("--max-layers auto needs 120 rows or more, or a --validation file. Give a number instead.")
    identity = {
        **{f"{name} data": getattr(splits, name).digest() for name in splits.sizes()},
        **arguments,
        **{"encoder": encoder, "head": head, "max_length": max_length, "max_layers": str(max_layers)},
        **{"target_precision": target_precision, "processes": processes.count},
    }
    seen = np.unique(np.concatenate([splits.train.keys, splits.tuning.keys, seen_keys(encoder)]))

    run = Run(folder, identity)
    try:
        with quiet_libraries(), explained_write_errors(folder):
            start = starting_model(splits.train, encoder, head, max_length, seed)
            if finished := processes.on_main(lambda: run.begin(resume, overwrite)):
                processes.say("This run had already finished.")
                return finished
            processes.say(
                *_describe_start(start, encoder), *(f"Caution: {c}" for c in splits.cautions + start.cautions)
            )
            fitted = fit(start.model, start.tokenizer, splits, arguments, run.checkpoints, processes)
            if max_layers is not None and not fitted.interrupted:
                fitted = fit_shorter(fitted, max_layers, start.tokenizer, splits, arguments, run.checkpoints, processes)

            results = _describe_run(rows, splits, start, fitted, dataset_name)
            results |= {"processes": processes.count, "fingerprint": fingerprint(identity)}
            examples = (
                {} if fitted.interrupted else _measure(results, fitted, start, splits, target_precision, processes)
            )
            results["seconds"] = round(time.perf_counter() - began, 1)

            def save() -> Path:
                # A half-trained model never replaces a finished one.
                aside = fitted.interrupted and run.holds_finished_model()
                target = run.checkpoints / "best" if aside else folder
                with replacing(target) as staging:
                    fitted.model.save_pretrained(staging)
                    start.tokenizer.save_pretrained(staging)
                    write_json(staging / RESULTS, results)
                    write_card(staging, results, folder.absolute().name)
                    write_report(staging / REPORT, results, examples, rows.left_out, splits.test.source)
                    sample = splits.train.sample(KEYWORD_ROWS)
                    keep_rows(staging, seen, train=sample, tuning=splits.tuning, certifying=splits.certifying)
                if not fitted.interrupted:
                    run.finish()
                return target

            saved = processes.on_main(save)
    finally:
        run.release()
    if fitted.interrupted:
        processes.say(f"Stopped. The best model so far is in {saved}. Add --resume to the same command to carry on.")
        raise KeyboardInterrupt
    return results


def _describe_start(start: Start, encoder: str | None) -> list[str]:
    config = start.model.config
    why = "" if encoder else f", as the text is {LANGUAGE_NAMES[start.language]} (--encoder chooses another)"
    return [
        f"Encoder: {encoder or config.encoder_name}{why}. Head: {config.head}.",
        f"Maximum length: {config.max_seq_length} tokens. {start.cut_share:.1%} of rows are longer, and are cut to "
        "their start and end.",
    ]


def _describe_run(rows: LabelledRows, splits: Splits, start: Start, fitted: Fit, name: str | None) -> dict[str, Any]:
    left_out = {cause: len(numbers) for cause, numbers in rows.left_out_rows().items()}
    unfinished = ["Training was stopped early. The model is neither calibrated nor scored."] * fitted.interrupted
    return {
        "metrics": {},
        **model_facts(fitted.model.config.to_dict()),
        "language": start.language,
        "dataset": name,
        "label_counts": splits.train.label_counts(),
        "rows": {"used": len(rows), **left_out, **splits.sizes()},
        "test_is_held_out": splits.test_is_held_out,
        "cut_share": start.cut_share,
        "cautions": unfinished + splits.cautions + start.cautions,
        "settings": {name: value for name, value in fitted.settings.items() if name != "rows"},
        "depths_tried": fitted.depths,
        "loss_curve": loss_curve(fitted.history),
        "interrupted": fitted.interrupted,
    }


def _measure(
    results: dict[str, Any], fitted: Fit, start: Start, splits: Splits, target: float, processes: Processes
) -> dict[str, Any]:
    """Calibrate the model, add its scores to `results`, and return the examples for the report."""
    processes.say("Calibrating and scoring.")
    names, predictor = splits.label_names, Predictor.from_model(fitted.model, start.tokenizer)
    fields, evidence = calibrate(
        lambda texts: processes.logits(predictor, texts), names, splits.tuning, splits.certifying, target
    )
    fitted.model.config.update(fields)
    predictor = Predictor.from_model(fitted.model, start.tokenizer)
    results |= {"routing": fields["routing"], "routing_evidence": evidence}
    if predictor.task.routes and fields["temperature"] == 1:
        results["cautions"].append(
            "Too few rows to spare any for calibration: a score ranks answers, but is not the chance of being right. "
            f"Calibration and routing need {rows_for_validation(len(names)):,} rows beside the test rows, or a "
            "--validation file."
        )

    scored = splits.test if len(splits.test) else splits.train.sample(200)
    logits = processes.logits(predictor, scored.texts())
    if not np.isfinite(logits).all():
        raise BertBlendError("The trained model gives NaN, and was not saved. Try a lower --learning-rate.")
    if not len(splits.test):
        predicted = predictor.answers(logits).predicted
        results["cautions"] += collapse_cautions(predictor.task, predicted, scored.targets(names), results["head"])
        results["cautions"].append("Too few rows to hold any out, so no label can be scored. Add rows, or give --test.")
        return {}
    assessment = processes.on_main(
        lambda: assess(predictor, scored, logits, splits.train.sample(KEYWORD_ROWS), evidence)
    )
    results |= assessment.results | {"cautions": assessment.cautions + results["cautions"]}
    return assessment.examples
