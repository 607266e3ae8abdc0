"""`bert-blend calibrate`: certify the routing threshold on new rows."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from ..cautions import Caution, recorded
from ..data.options import ReadSettings
from ..data.splits import MIN_TUNING, TUNING_SHARE, apart_from, known_only, new_label_cautions, split_validation
from ..errors import BertBlendError
from ..evaluation.calibration import calibrate_on_new_rows
from ..evaluation.scoring import answered_by, rows_for, score_answers
from ..evaluation.selective_prediction import check_target, rows_needed, target_of
from ..inference.predictor import Predictor
from ..options import TARGET, Data, Device, Flag, takes
from ..records import Results
from ..report import terminal
from ..report.card import write_card
from ..report.page import write_report
from ..report.results import model_facts
from ..report.terminal import note, print_json
from ..storage.folder import CONFIG, ONNX_WEIGHTS, REPORT, RESULTS, write_json
from ..storage.kept_rows import keep_rows, kept_training, seen_keys
from ..storage.replacing import amending

# These cautions were about scores and thresholds that are now replaced.
_OUTDATED = (
    "collapsed",
    "few_test_rows",
    "int8",
    "keywords_win",
    "new_labels",
    "overlap",
    "uncalibrated",
    "keywords_missing",
    "understated",
    "unscored",
)


@dataclass
class CalibrateSettings(ReadSettings):
    model: Annotated[str | Path, Flag("A trained folder or an export.", Path, metavar="MODEL", is_argument=True)]
    data: Data
    _: KW_ONLY
    target_precision: Annotated[float | None, TARGET] = None
    device: Device = None
    verbose: bool = True


@takes(CalibrateSettings)
def calibrate(settings: CalibrateSettings) -> Results:
    """Fit the temperature and certify the routing threshold on new labelled rows, in place. The weights stay."""
    folder = Path(settings.model).expanduser()
    if not folder.is_dir():
        raise BertBlendError(f"{folder} is not a folder. For a model on the Hub: download it, calibrate it, and push.")
    with amending(folder, note) as staging:
        predictor = Predictor.from_pretrained(staging)
        if not predictor.task.routes:
            raise BertBlendError("A regression has no confidence to calibrate. `bert-blend evaluate` scores it.")
        usual = target_of(predictor.routing)
        target = usual if settings.target_precision is None else settings.target_precision
        check_target(target)
        read = rows_for(predictor, settings.data, settings, "validation")
        seen = seen_keys(folder)
        rows = apart_from(read, seen)
        tuning, certifying = split_validation(rows)
        if len(certifying) < (needed := rows_needed(target)):
            fewest = max(needed + MIN_TUNING, needed / (1 - TUNING_SHARE) + 1)
            raise BertBlendError(
                f"Certifying {target * 100:g}% takes about {fewest:,.0f} different rows "
                f"that the model was not trained on, and {read.source} has {len(tuning) + len(certifying):,}. "
                "The model is unchanged. Label more, or lower --target-precision."
            )
        if settings.verbose:
            note(f"Read {len(read):,} rows from {read.source}. {len(read) - len(rows):,} are left out as seen before.")

        config = predictor.config
        logits, novelty = predictor.logits_and_novelty(rows.texts())
        by_text = dict(zip(rows.texts(), logits, strict=True))
        tuning = known_only(tuning, predictor.labels)
        calibration = calibrate_on_new_rows(
            lambda texts: np.array([by_text[text] for text in texts]), predictor.labels, tuning, certifying, target
        )
        temperature = calibration.scaling.temperature
        training = kept_training(predictor)  # while the folder's weights are still the predictor's
        if "export" in config:
            from ..exporting.onnx_graph import divide_logits

            divide_logits(staging / ONNX_WEIGHTS, temperature)
        config |= calibration.fields(config)
        predictor.routing = calibration.routing
        write_json(staging / CONFIG, config)

        answered = answered_by(predictor, rows, [logits / temperature, novelty])
        found = score_answers(predictor, answered, training, calibration.evidence)
        earlier = predictor.results()
        standing = zip(earlier.get("caution_kinds", []), earlier.get("cautions", []), strict=False)
        cautions = [Caution(kind, text) for kind, text in standing if kind not in _OUTDATED]
        results = model_facts(config) | earlier | found.results
        results |= recorded(found.cautions + new_label_cautions(predictor.labels, rows) + cautions)
        results["rows"] = earlier.get("rows", {}) | {
            "tuning": len(tuning),
            "certifying": len(certifying),
            "test": len(rows),
        }
        results |= {"routing_evidence": calibration.evidence, "test_is_held_out": False}
        write_json(staging / RESULTS, results)
        write_card(staging, results, folder.absolute().name)
        write_report(staging / REPORT, results, found.examples, None, rows.source)
        keep_rows(staging, np.union1d(seen, tuning.keys), tuning=tuning, certifying=certifying)
    return results


def run(given: CalibrateSettings, as_json: bool) -> None:
    """Certify a model's routing threshold on labelled rows that it has not seen."""

    (print_json if as_json else terminal.show_results)(calibrate(**vars(given)))
