import time
from contextlib import closing
from pathlib import Path

import numpy as np

from ..assessment.judging import Judgement, judge
from ..assessment.kept_rows import KEYWORD_ROWS, keep_outcomes, keep_rows, seen_by_any
from ..assessment.preparing import prepare_rows, prepare_unlabelled, with_names
from ..cautions import recorded
from ..data.label_names import read_names
from ..data.rows import LabelledRows
from ..data.splits import Splits, can_judge
from ..errors import BertBlendError
from ..fitting.fit import check_settings, fit
from ..fitting.fitted import Fitted
from ..fitting.from_names import fit_from_names
from ..fitting.watching import Watch
from ..installed.tokenizer_files import save_tokenizer
from ..options import takes
from ..quiet import quiet_libraries
from ..records import Results
from ..reporting.card import write_card
from ..reporting.page import write_report
from ..reporting.terminal import note
from ..settings.learning import TrainSettings
from ..storage.folder import CHECKPOINTS, NOVELTY, REPORT, RESULTS, write_json
from ..storage.replacing import check_model_output, explained_write_errors, replacing
from ..storage.runs import Run, fingerprint
from ..training.processes import Processes


@takes(TrainSettings)
def train(settings: TrainSettings) -> Results:
    """Train, calibrate and score a classifier, save it in `output_dir`, and return what `results.json` holds.

    `data`, `test` and `validation` are anything that `read_dataset` takes, and its options apply to them all.
    `names` is a file or a list of labels, or a dict of their descriptions.
    `training_arguments` overrides fields of `BertBlendTrainingArguments`.
    """
    began, folder, processes = time.perf_counter(), Path(settings.output_dir).expanduser(), Processes(settings.verbose)
    processes.on_main(lambda: check_model_output(folder, settings.overwrite, settings.resume))
    names = None if settings.names is None else read_names(settings.names)
    data = settings.data if names is None else with_names(names, settings)
    rows, splits = prepare_rows(data, settings.test, settings.validation, settings, settings, processes.say, True)
    seen = np.concatenate([seen_by_any(settings), (names or rows.select([])).keys])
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
        watch = Watch(processes, run.checkpoints)
        if names and not can_judge(len(rows) - len(names), len(rows.label_names)):
            fitted, splits.cross_fitted = fit_from_names(splits.train, unlabelled, settings, watch), False
            splits.cautions = [caution for caution in splits.cautions if caution.kind != "rare_labels"]
        else:
            fitted = fit(splits.train, settings, unlabelled=unlabelled, tuning=splits.tuning, watch=watch)
        try:
            judged = judge(fitted, splits, seen, settings, processes)
        except KeyboardInterrupt:
            processes.say("Stopped while judging the model. Add --resume to the same command to carry on.")
            raise
        assessment = judged.assessment
        results = fitted.results() | assessment.results | _describe_rows(rows, splits, judged.scored_rows)
        results |= recorded(assessment.cautions + splits.cautions + fitted.cautions)
        results |= {"dataset": settings.dataset_name, "processes": processes.count}
        results |= {"fingerprint": fingerprint(identity), "seconds": round(time.perf_counter() - began, 1)}
        saved = processes.on_main(lambda: _write_folder(run, fitted, results, judged, rows, splits, seen))
    if fitted.interrupted:
        processes.say(f"Stopped. The best model so far is in {saved}. Add --resume to the same command to carry on.")
        raise KeyboardInterrupt
    return results


def _describe_rows(rows: LabelledRows, splits: Splits, scored: int) -> Results:
    left_out = {cause: len(numbers) for cause, numbers in rows.left_out_rows().items()}
    return {
        "label_counts": splits.train.label_counts(),
        "rows": {"used": len(rows), **left_out, **splits.sizes(), "test": scored},
        "test_is_held_out": splits.test_is_held_out,
    }


def _write_folder(
    run: Run,
    fitted: Fitted,
    results: Results,
    judged: Judgement,
    rows: LabelledRows,
    splits: Splits,
    seen: np.ndarray,
) -> Path:
    # A half-trained model never replaces a finished one.
    target = run.checkpoints / "best" if fitted.interrupted and run.holds_finished_model() else run.folder
    seen = np.unique(np.concatenate([splits.train.keys, splits.tuning.keys, seen]))
    with replacing(target, note) as staging:
        fitted.model.save_pretrained(staging)
        save_tokenizer(fitted.tokenizer, staging)
        write_json(staging / RESULTS, results)
        write_card(staging, results, run.folder.absolute().name)
        left_out = [row for row in rows.left_out if row.reason != "blank label" or not results["unlabelled"]["used"]]
        write_report(staging / REPORT, results, judged.assessment.examples, left_out, splits.test.source, rows.source)
        sample = splits.train.sample(KEYWORD_ROWS)
        keep_rows(staging, seen, train=sample, tuning=splits.tuning, certifying=splits.certifying)
        if judged.novelty:
            judged.novelty.save(staging / NOVELTY)
        if judged.outcomes:
            keep_outcomes(staging, *judged.outcomes, judged.outcome_keys)
    if not fitted.interrupted:
        run.finish()
    return target
