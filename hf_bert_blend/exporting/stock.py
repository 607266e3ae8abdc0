"""`export --stock`: a folder with no remote code, for hosts that run none."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ..base.errors import BertBlendError
from ..base.records import Results
from ..base.texts import Text
from ..inference.backends import OnnxBackend
from ..inference.predictor import Predictor
from ..io.rows import LabelledRows
from ..io.storage.folder import CONFIG, STOCK_INT8, STOCK_ONNX
from ..io.unlabelled import sample_unlabelled
from ..modeling.tokenizer_files import load_tokenizer, save_tokenizer
from ..report.results import model_facts
from ..stats.calibration import fit_temperature
from .checks import check_parity, predictions_of, score_change
from .onnx_graph import write_stock_onnx
from .quantization import quantize
from .source import MOST_TEXTS, ExportSource
from .stock_card import StockFacts, worded_agreement
from .stock_distillation import StockModel
from .stock_hosts import hosts_of, write_host_files

_FEWEST_CHECKS = 30
_HELD_SHARE = 0.15
_MOST_HELD = 500
_FEWEST_UNLABELLED = round(_FEWEST_CHECKS / _HELD_SHARE)
_LEAST_AGREEMENT = 0.9  # where there are no labels to measure a loss on


class StockRows(NamedTuple):
    training: list[Text]
    held: list[Text]  # kept out of the distillation, for the checks
    labelled: LabelledRows | None  # the held texts with their labels, where they have any
    are_new: bool  # whether those are known to be new to the original too


def _held_count(rows: int) -> int:
    return min(max(round(_HELD_SHARE * rows), 1), _MOST_HELD)


def stock_rows(source: ExportSource) -> StockRows:
    """Choose the texts to teach and those to check with. It is taught only once, so it has no out-of-fold answers."""
    from_names = source.original.results().get("from_names", False)
    trained = None if from_names else source.trained
    # A folder that keeps no rows cannot tell whether it was trained on `--data`.
    are_new = bool(trained or from_names) and len(source.new or ()) >= _FEWEST_CHECKS
    pool = None if from_names else trained or source.given
    labelled = source.new if are_new else pool and pool.sample(_held_count(len(pool)))
    own = (chain(rows.texts(), rows.unlabelled) for rows in (trained, source.given) if rows)
    texts = sample_unlabelled(chain(*own, source.unlabelled), set(labelled.keys if labelled else ()), MOST_TEXTS).texts
    if not texts or (not pool and len(texts) < _FEWEST_UNLABELLED):
        cause = "was made from label names, and keeps no texts" if from_names else "keeps too few rows"
        raise BertBlendError(
            f"--stock learns from texts, and {source.settings.model} {cause}. Give {_FEWEST_UNLABELLED} or more with "
            "`--unlabelled FILE`, such as the file that it was trained on."
            + (f" So far there are {len(texts):,} different ones." if texts else "")
        )
    if labelled:
        return StockRows(texts, labelled.texts(), labelled, are_new)
    count = _held_count(len(texts))
    return StockRows(texts[count:], texts[:count], None, are_new=False)


def check_student(
    name: str, source: ExportSource, rows: StockRows, wanted: np.ndarray, logits: np.ndarray
) -> StockFacts:
    """Hold a stock model's `logits` on the held rows against the original's, `wanted`, and refuse a large loss."""
    original = source.original
    task = original.task
    before, after = predictions_of(original, wanted), predictions_of(original, logits)
    agreement = float(task.correct(after, before).mean() if task.routes else task.score(after, before))
    facts = StockFacts(rows=len(logits), agreement=agreement)
    fix = "Give it more texts to learn from with --unlabelled"
    if not rows.labelled:
        if agreement < _LEAST_AGREEMENT:
            raise BertBlendError(
                f"{name} has an agreement with the original of {worded_agreement(task, agreement)} on {len(logits):,} "
                f"texts, and {worded_agreement(task, _LEAST_AGREEMENT)} is needed, so nothing was saved. {fix}, or "
                "labelled rows to be judged on with --data."
            )
        return facts
    change = score_change(original, rows.labelled, wanted, logits)
    # The original knows its training rows by heart, so a loss on those is judged again by its out-of-fold score.
    if change.is_too_large and not rows.are_new and (unseen := source.out_of_fold):
        score = task.score(original.answers(unseen.logits).predicted, unseen.rows.targets(original.labels))
        change = change._replace(before=min(change.before, score))
    change.check(name, f"{fix}, or run the original with `bert-blend serve`.")
    return cast(StockFacts, facts | change.facts())


def write_stock(source: ExportSource, folder: Path) -> Results:
    """Distil the original into its encoder's own class, save that in `folder`, and return its results."""
    original, settings = source.original, source.settings
    if source.model.config.reads_last_token or original.folder is None:
        raise BertBlendError(f"--stock needs an encoder, and {settings.model} is on a decoder. Train with another.")
    rows = stock_rows(source)
    student = StockModel(original, source.model)
    encoder = student.encoder
    tokenizer = load_tokenizer(original.folder, model_max_length=encoder.max_length)
    student.learn(rows.training, tokenizer)
    wanted = original.logits(rows.held)
    logits = student.logits(rows.held)
    # It is fitted to the original's scores, since the labels of rows that trained it would make it too sure.
    scores = original.answers(wanted).scores
    temperature = fit_temperature(original.task, logits, scores) if original.task.routes else 1.0
    student.rescale(1 / temperature)
    model = student.model
    facts = check_student("The stock model", source, rows, wanted, logits / temperature)
    facts |= StockFacts(precision="fp32", architecture=type(model).__name__, temperature=temperature)
    facts |= StockFacts(texts=len(rows.training), unseen=rows.are_new)

    # In a browser, transformers.js looks for an int8 file unless it is told otherwise.
    model.config.update({} if settings.int8 else {"transformers.js_config": {"dtype": "fp32"}})
    if original.task.takes_several:
        model.config.label_thresholds = original.config.get("label_thresholds") or [0.5] * len(original.labels)
    model.save_pretrained(folder)
    for weights in folder.glob("*.safetensors"):
        weights.chmod((folder / CONFIG).stat().st_mode)  # safetensors ignores the umask
    save_tokenizer(tokenizer, folder)
    write_host_files(folder, model.config, encoder.max_length)
    (folder / STOCK_ONNX).parent.mkdir()
    write_stock_onnx(model, encoder, folder / STOCK_ONNX)
    graph = Predictor(OnnxBackend(folder / STOCK_ONNX), encoder, original.config)
    facts["difference"] = check_parity(graph, student.logits, graph.logits, rows.held)
    if settings.int8:
        quantize(folder / STOCK_ONNX, encoder, rows.training, folder / STOCK_INT8)
        logits = Predictor(OnnxBackend(folder / STOCK_INT8), encoder, original.config).logits(rows.held)
        checked = check_student("Its int8 form", source, rows, wanted, logits)
        facts["int8_agreement"] = checked["agreement"]
        if rows.labelled:
            facts["int8"] = checked["exported"]
    facts["hosts"] = hosts_of(folder, encoder, original.takes_pairs)
    results = Results(metrics={}, rows={}, cautions=[], export=facts) | model_facts(original.config)
    return results | {"max_length": encoder.max_length, "language": original.results().get("language")}
