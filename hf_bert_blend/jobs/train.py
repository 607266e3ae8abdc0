import time
from contextlib import closing
from pathlib import Path

import numpy as np

from ..assessment.judging import calibrate_and_score
from ..assessment.kept_rows import KEYWORD_ROWS, keep_rows, seen_by_any
from ..assessment.preparing import prepare_rows, prepare_unlabelled
from ..cautions import recorded
from ..data.rows import LabelledRows
from ..data.splits import Splits
from ..errors import BertBlendError
from ..fitting.fit import check_settings, fit
from ..fitting.fitted import Fitted
from ..fitting.watching import Watch
from ..installed.tokenizer_files import save_tokenizer
from ..options import takes
from ..quiet import quiet_libraries
from ..records import Examples, Results
from ..reporting.card import write_card
from ..reporting.page import write_report
from ..reporting.terminal import note
from ..settings.learning import TrainSettings
from ..storage.folder import CHECKPOINTS, REPORT, RESULTS, write_json
from ..storage.replacing import check_model_output, explained_write_errors, replacing
from ..storage.runs import Run, fingerprint
from ..training.processes import Processes


@takes(TrainSettings)
def train(settings: TrainSettings) -> Results:
    """Train, calibrate and score a classifier, save it in `output_dir`, and return what `results.json` holds.

    `data`, `test` and `validation` are anything that `read_dataset` takes, and its options apply to them all.
    `training_arguments` overrides fields of `BertBlendTrainingArguments`.
    """
    began, folder, processes = time.perf_counter(), Path(settings.output_dir).expanduser(), Processes(settings.verbose)
    processes.on_main(lambda: check_model_output(folder, settings.overwrite, settings.resume))
    rows, splits = prepare_rows(settings.data, settings.test, settings.validation, settings, settings, processes.say)
    unlabelled = prepare_unlabelled(rows, splits, settings)
    check_settings(settings, splits.tuning)
    for name in settings.named_encoders:
        if Path(name).is_relative_to(folder.resolve() / CHECKPOINTS):
            raise BertBlendError(f"{name} would be cleared away by this run. Copy it elsewhere, or choose another -o.")
    identity = splits.digests() | settings.record() | {"unlabelled data": fingerprint({"texts": unlabelled.texts})}
    identity |= {"target_precision": settings.target_precision, "processes": processes.count}

    with quiet_libraries(), explained_write_errors(folder), closing(Run(folder, identity)) as run:
        if finished := processes.on_main(lambda: run.begin(settings.resume, settings.overwrite)):
            processes.say("This run had already finished.")
            return finished
        fitted = fit(
            splits.train, settings, unlabelled=unlabelled, tuning=splits.tuning, watch=Watch(processes, run.checkpoints)
        )
        assessment = calibrate_and_score(fitted, splits, settings.target_precision, processes)
        results = fitted.results() | _describe_rows(rows, splits) | assessment.results
        results |= recorded(assessment.cautions + splits.cautions + fitted.cautions)
        results |= {"dataset": settings.dataset_name, "processes": processes.count}
        results |= {"fingerprint": fingerprint(identity), "seconds": round(time.perf_counter() - began, 1)}
        saved = processes.on_main(
            lambda: _write_folder(run, fitted, results, assessment.examples, rows, splits, settings)
        )
    if fitted.interrupted:
        processes.say(f"Stopped. The best model so far is in {saved}. Add --resume to the same command to carry on.")
        raise KeyboardInterrupt
    return results


def _describe_rows(rows: LabelledRows, splits: Splits) -> Results:
    left_out = {cause: len(numbers) for cause, numbers in rows.left_out_rows().items()}
    return {
        "label_counts": splits.train.label_counts(),
        "rows": {"used": len(rows), **left_out, **splits.sizes()},
        "test_is_held_out": splits.test_is_held_out,
    }


def _write_folder(
    run: Run,
    fitted: Fitted,
    results: Results,
    examples: Examples,
    rows: LabelledRows,
    splits: Splits,
    settings: TrainSettings,
) -> Path:
    # A half-trained model never replaces a finished one.
    target = run.checkpoints / "best" if fitted.interrupted and run.holds_finished_model() else run.folder
    seen = np.unique(np.concatenate([splits.train.keys, splits.tuning.keys, seen_by_any(settings)]))
    with replacing(target, note) as staging:
        fitted.model.save_pretrained(staging)
        save_tokenizer(fitted.tokenizer, staging)
        write_json(staging / RESULTS, results)
        write_card(staging, results, run.folder.absolute().name)
        left_out = [row for row in rows.left_out if row.reason != "blank label" or not results["teachers"]]
        write_report(staging / REPORT, results, examples, left_out, splits.test.source)
        sample = splits.train.sample(KEYWORD_ROWS)
        keep_rows(staging, seen, train=sample, tuning=splits.tuning, certifying=splits.certifying)
    if not fitted.interrupted:
        run.finish()
    return target
