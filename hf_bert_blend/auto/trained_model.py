"""A model that has been trained, calibrated and scored, and the folder that it is saved as."""

import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..base.cautions import Caution, recorded
from ..base.progress import announce
from ..base.quiet import quiet_libraries
from ..base.records import Results
from ..inference.kept_rows import KEPT_TRAINING_ROWS, keep_embeddings, keep_out_of_fold, keep_rows
from ..inference.predictor import Predictor
from ..io.hub.revisions import is_hub_id, pinned
from ..io.rows import LeftOut
from ..io.storage.folder import REPORT
from ..io.storage.runs import fingerprint
from ..modeling.tokenizer_files import save_tokenizer, sharing_tokenizers
from ..report.card import write_results
from ..report.page import Sources, render_page, write_report
from .assessment import Assessment, assess
from .copies import copies_work
from .fit import fit_model
from .fitted import Fitted
from .incremental import learn_new_rows
from .processes import Processes
from .run_context import RunContext
from .settings import ClassifierSettings
from .training_data import TrainingData
from .update import against_earlier
from .zero_shot import fit_from_names


def _fit_and_assess(data: TrainingData, settings: ClassifierSettings, context: RunContext) -> Assessment:
    learnt = data.learnt
    if data.is_zero_shot:
        fitted = fit_from_names(learnt.train, data.unlabelled, settings, context)
    else:
        if data.is_judged_by_copies:
            context = replace(context, later_work=copies_work(len(learnt.train), settings), is_judged_by_copies=True)
        fitted = fit_model(learnt.train, data.unlabelled, learnt.tuning, settings, context)
    try:
        return assess(fitted, data, settings, context)
    except KeyboardInterrupt:
        if context.checkpoints:
            announce("Stopped while judging the model. Add --resume to the same command to carry on.")
        raise


def _lasting_source(fitted: Fitted, earlier: Predictor | None) -> str | None:
    """Name the encoder so that an update can load it again. The folder of the model before is soon gone."""
    source = fitted.made_from().frozen.source
    if earlier and earlier.folder and Path(source) == earlier.folder.resolve():
        return None
    return pinned(source, fitted.model.config.encoder_revision) if is_hub_id(source) else source


@dataclass
class TrainedModel:
    fitted: Fitted
    assessment: Assessment
    data: TrainingData
    results: Results

    @classmethod
    @sharing_tokenizers()
    def train(cls, data: TrainingData, settings: ClassifierSettings, context: RunContext) -> "TrainedModel":
        """Fit and assess a model. Under a launcher, every process calls this and gets the same one."""
        began = time.perf_counter()
        splits, learnt = data.splits, data.learnt
        if data.inputs:
            assessment = _fit_and_assess(data, settings, context)
            data.inputs.encoder = data.inputs.encoder or _lasting_source(assessment.fitted, data.earlier)
        else:
            assessment = learn_new_rows(data, settings, context.processes)
        fitted = assessment.fitted = replace(assessment.fitted, plan=None)
        left_out = {cause: len(numbers) for cause, numbers in data.rows.left_out_rows().items()}
        results = fitted.results() | assessment.scores.results
        earlier, answered = data.earlier, assessment.answered
        if compared := earlier and answered and against_earlier(fitted.predictor(), answered, earlier):
            results["against"] = compared[0]
            assessment.scores.examples.update(compared[1])
        cautions = assessment.scores.cautions + splits.cautions + fitted.cautions
        counts = {
            "used": len(data.rows),
            **left_out,
            **splits.sizes(),
            "test": len(answered.rows) if answered else 0,
        }
        counts |= {"near_duplicates": splits.near_duplicates, "chosen": splits.train.chosen_count()}
        if fitted.head_rows and fitted.head_rows < len(learnt.train):
            text = f"This warm start learns from a sample: here {fitted.head_rows:,} of the {len(learnt.train):,} rows."
            cautions.append(Caution("sampled_rows", f"{text} Fine-tuning, as with `--epochs 4`, learns from them all."))
            counts["learnt"] = fitted.head_rows
        label_counts = splits.train.label_counts()
        if earlier and not data.inputs:  # it has learnt the earlier model's rows too
            before = earlier.results()
            counts["train"] += before.get("rows", {}).get("train", 0)
            totals = Counter(label_counts) + Counter(before.get("label_counts", {}))
            label_counts = {name: totals[name] for name in results["labels"] if totals[name]}
        results |= recorded(cautions)
        results |= {
            "label_counts": label_counts,
            "rows": counts,
            "test_is_held_out": splits.test_is_held_out,
            "dataset": settings.dataset_name,
            "processes": context.processes.count,
            "fingerprint": fingerprint(data.identity(settings, context.processes.count)),
            "seconds": round(time.perf_counter() - began, 1),
        }
        return cls(fitted, assessment, replace(data, earlier=None), results)

    def predictor(self) -> Predictor:
        return Predictor.from_model(self.fitted.model, self.fitted.tokenizer, self.results)

    def _left_out(self) -> list[LeftOut]:
        """List the rows that did not train. A row with no label did train, if it was pseudo-labelled."""
        used_unlabelled = self.results["unlabelled"]["used"] or self.data.machine
        return [row for row in self.data.rows.left_out if row.reason != "blank label" or not used_unlabelled]

    def _sources(self) -> Sources:
        return Sources(self.data.splits.test.source, self.data.rows.source, self.data.invocation)

    def page(self) -> str:
        return render_page(self.results, self.assessment.scores.examples, self._left_out(), self._sources())

    @contextmanager
    def written(self, parent: Path | None) -> Iterator[Path]:
        """Give every process a folder of the model, within the block. In a `parent` its name is always the same."""

        def write() -> Path:
            folder = Path(parent, ".before-the-update") if parent else Path(tempfile.mkdtemp())
            folder.mkdir(parents=True, exist_ok=True)
            with quiet_libraries():
                self.write(folder, "model")
            return folder

        processes = Processes()
        folder = processes.on_main(write)
        try:
            yield folder
            processes.any(False)  # so that none is still reading
        finally:
            if processes.is_main:
                shutil.rmtree(folder, ignore_errors=True)

    def write(self, folder: Path, name: str) -> None:
        """Fill an empty folder. `name` is what the card calls the model."""
        splits = self.data.splits
        assessment = self.assessment
        self.fitted.model.save_pretrained(folder)
        save_tokenizer(self.fitted.tokenizer, folder)
        write_results(folder, self.results, name)
        write_report(folder / REPORT, self.results, assessment.scores.examples, self._left_out(), self._sources())
        seen = np.unique(np.concatenate([splits.train.keys, splits.tuning.keys, self.data.seen]))
        if self.data.inputs:
            sample = splits.train.sample(KEPT_TRAINING_ROWS)
            keep_rows(folder, seen, train=sample, tuning=splits.tuning, certifying=splits.certifying)
            self.data.inputs.save(folder)
        else:  # an update's new rows would pass for all that the model knows
            keep_rows(folder, seen)
        if self.data.invocation and (self.data.invocation.data or self.data.invocation.pool):
            self.data.invocation.save(folder)
        if assessment.embeddings:
            keep_embeddings(folder, assessment.embeddings)
        if assessment.out_of_fold:
            keep_out_of_fold(folder, assessment.out_of_fold)
