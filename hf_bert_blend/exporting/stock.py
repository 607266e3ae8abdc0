"""`export --stock`: a folder with no remote code, for hosts that run none."""

from itertools import chain
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedModel

from ..assessment.cross_fitted import Outcomes
from ..assessment.kept_rows import kept_outcomes, kept_rows, seen_keys
from ..assessment.preparing import rows_for
from ..data.options import ReadOptions
from ..data.reading import read_texts
from ..data.rows import LabelledRows, Text
from ..data.splits import apart_from
from ..data.unlabelled import sample_unlabelled
from ..errors import BertBlendError
from ..fitting.watching import Watch
from ..inference.backends import OnnxBackend
from ..inference.predictor import Predictor
from ..installed.tokenizer_files import load_tokenizer, save_tokenizer
from ..quiet import quiet_libraries
from ..records import Results
from ..reporting.results import model_facts
from ..reporting.terminal import note
from ..settings.shipping import ExportSettings
from ..storage.folder import CONFIG, RESULTS, STOCK_INT8, STOCK_ONNX, write_json
from ..storage.replacing import check_model_output, explained_write_errors, replacing
from ..training.processes import Processes
from .int8 import can_estimate
from .onnx_graph import write_stock_onnx
from .quantise import quantise
from .stock_card import write_stock_card
from .stock_checks import StockFacts, check_loss, matching_temperature
from .stock_teaching import StartKeeper, logits_of, taught

_MOST_TEXTS, _MOST_CHECKS, _FEWEST_CHECKS, _HELD_SHARE, _MOST_HELD = 50_000, 5000, 30, 0.15, 500
_PARITY_ROWS, _RANGE_ROWS, _MAX_DIFFERENCE = 64, 200, 1e-3


def _rows(original: Predictor, settings: ExportSettings) -> tuple[list[Text], list[LabelledRows], bool]:
    """Texts to teach with, other rows to check with, and whether those are known to be new to the original."""
    train, *validation = (
        kept_rows(original.folder, name, original.task.name) for name in ("train", "tuning", "certifying")
    )
    given = None if settings.data is None else rows_for(original, settings.data, settings, "validation")
    if not (pool := train or given):
        raise BertBlendError(
            f"--stock learns from rows, and {settings.model} keeps none. Give labelled ones with --data, such as "
            "those that it was trained on."
        )
    fresh = [apart_from(given, seen_keys(original.folder)).sample(_MOST_CHECKS)] if train and given else []
    checks = max(fresh, [rows for rows in validation if rows], key=lambda parts: sum(map(len, parts)))
    if not (are_new := sum(map(len, checks)) >= _FEWEST_CHECKS):
        checks = [pool.sample(min(max(round(_HELD_SHARE * len(pool)), 1), _MOST_HELD))]

    texts = chain(*(chain(rows.texts(), rows.unlabelled) for rows in (train, given) if rows))
    if settings.unlabelled is not None:
        options = ReadOptions(**settings.reading(), inherited=True)
        texts = chain(texts, read_texts(settings.unlabelled, options, original.config.get("columns")))
    lesson = sample_unlabelled(texts, {key for rows in checks for key in rows.keys}, _MOST_TEXTS).texts
    if not lesson:
        raise BertBlendError(f"{pool.source} has too few rows to both teach and check with. Give more with --data.")
    return lesson, checks, are_new


def _check_parity(graph: Predictor, model: PreTrainedModel, texts: list[Text]) -> float:
    """The largest difference in score between the graph and the weights."""
    logits = graph.logits(texts), logits_of(model, graph.encoder, texts).numpy()
    difference = float(np.abs(np.subtract(*(graph.answers(side).scores for side in logits))).max())
    if not difference <= _MAX_DIFFERENCE * graph.config.get("target_scale", 1):
        raise BertBlendError(f"The ONNX file's scores differ from the weights' by {difference:.2g}. Nothing was saved.")
    return difference


def export_stock(original: Predictor, teacher: PreTrainedModel, folder: Path, settings: ExportSettings) -> Results:
    if teacher.config.reads_last_token or original.folder is None:
        raise BertBlendError(f"--stock needs an encoder, and {settings.model} is on a decoder. Train with another.")
    texts, checks, are_new = _rows(original, settings)
    held, encoder = [text for rows in checks for text in rows.texts()], StartKeeper(original.encoder)
    with quiet_libraries():
        tokenizer = load_tokenizer(original.folder, model_max_length=encoder.max_length)
        model, last = taught(original, teacher, tokenizer, texts, Watch(Processes(verbose=True)))
    wanted, logits = original.logits(held), logits_of(model, encoder, held).numpy()
    temperature = matching_temperature(original.task, logits, wanted)
    with torch.no_grad():
        last.weight.div_(temperature)
        last.bias.div_(temperature)
    facts = StockFacts(
        precision="fp32", architecture=type(model).__name__, texts=len(texts), temperature=temperature, unseen=are_new
    )
    kept = kept_outcomes(original.folder) if can_estimate(original) and not are_new else None
    outcomes = Outcomes(*kept) if kept else None
    facts |= check_loss("The stock model", original, wanted, logits / temperature, checks, outcomes)
    # In a browser, transformers.js looks for an int8 file unless it is told otherwise.
    model.config.update({} if settings.int8 else {"transformers.js_config": {"dtype": "fp32"}})
    if thresholds := original.config.get("label_thresholds"):
        model.config.label_thresholds = thresholds

    with quiet_libraries(), explained_write_errors(folder), replacing(folder, note) as staging:
        check_model_output(folder, settings.overwrite)  # again, now that no other run can write here
        model.save_pretrained(staging)
        for weights in staging.glob("*.safetensors"):
            weights.chmod((staging / CONFIG).stat().st_mode)  # safetensors ignores the umask
        save_tokenizer(tokenizer, staging)
        (staging / STOCK_ONNX).parent.mkdir()
        write_stock_onnx(model, encoder, staging / STOCK_ONNX)
        graph = Predictor(OnnxBackend(staging / STOCK_ONNX), encoder, original.config)
        facts["difference"] = _check_parity(graph, model, held[:_PARITY_ROWS])
        if settings.int8:
            samples = [make() for make in encoder.batches(texts[:_RANGE_ROWS], 256)[0]]
            quantise(staging / STOCK_ONNX, samples, staging / STOCK_INT8)
            rounded = Predictor(OnnxBackend(staging / STOCK_INT8), encoder, original.config).logits(held)
            facts["int8"] = check_loss("Its int8 form", original, wanted, rounded, checks, outcomes)["exported"]
        results = Results(metrics={}, rows={}, cautions=[], export=facts) | model_facts(original.config)
        results["language"] = original.results().get("language")
        write_json(staging / RESULTS, results)
        write_stock_card(staging, folder.absolute().name, results)
    return results
