"""`export --stock`: a folder with no remote code, for hosts that run none."""

from pathlib import Path
from typing import cast

import numpy as np
import torch
from transformers import PreTrainedModel

from ..base.errors import BertBlendError
from ..base.quiet import quiet_libraries
from ..base.records import Results
from ..inference.backends import OnnxBackend
from ..inference.predictor import Predictor
from ..io.storage.folder import CONFIG, RESULTS, STOCK_INT8, STOCK_ONNX, write_json
from ..io.storage.replacing import check_model_output, explained_write_errors, replacing
from ..modeling.tokenizer_files import load_tokenizer, save_tokenizer
from ..report.results import model_facts
from ..report.terminal import note
from ..stats.calibration import fit_temperature
from .checks import ScoreChange, agreement, check_agreement, check_parity, predictions_of, texts_and_targets
from .int8 import usable_out_of_fold
from .onnx_graph import write_stock_onnx
from .quantization import quantize
from .settings import ExportSettings
from .stock_card import StockFacts, write_stock_card
from .stock_distillation import StartKeeper, distil_into_stock, logits_of
from .stock_hosts import hosts_of, write_host_files
from .stock_rows import StockRows, stock_rows

_PARITY_ROWS = 64
_RANGE_ROWS = 200
_FIX = "Give it more texts to learn from with --unlabelled, or run the original with `bert-blend serve`."


def check_student(
    name: str, original: Predictor, rows: StockRows, wanted: np.ndarray, logits: np.ndarray
) -> StockFacts:
    """Hold a stock model's `logits` on the held rows against the original's, `wanted`."""
    task = original.task
    before = predictions_of(original, wanted)
    after = predictions_of(original, logits)
    facts = StockFacts(rows=len(logits), agreement=agreement(task, before, after))
    if not rows.labelled:
        check_agreement(name, task, before, after)
        return facts
    change = ScoreChange.of(task, before, after, texts_and_targets(rows.labelled, original.labels)[1])
    # The original knows its training rows by heart, so a loss on those is judged again by its out-of-fold score.
    if change.is_too_large and not rows.are_new and (out_of_fold := usable_out_of_fold(original)):
        predicted = out_of_fold.calibrated_answers(task).predicted
        change = change._replace(before=min(change.before, task.score(predicted, out_of_fold.targets)))
    return cast(StockFacts, facts | change.checked(name, _FIX))


def export_stock(original: Predictor, teacher: PreTrainedModel, folder: Path, settings: ExportSettings) -> Results:
    """Distil `teacher`, which is `original`'s model, into its encoder's own class, and save that in `folder`."""
    if teacher.config.reads_last_token or original.folder is None:
        raise BertBlendError(f"--stock needs an encoder, and {settings.model} is on a decoder. Train with another.")
    rows = stock_rows(original, settings)
    texts, held, labelled, are_new = rows
    encoder = StartKeeper(original)
    with quiet_libraries():
        tokenizer = load_tokenizer(original.folder, model_max_length=encoder.max_length)
        model, last = distil_into_stock(original, teacher, tokenizer, texts)
    wanted = original.logits(held)
    logits = logits_of(model, encoder, held).numpy()
    # It is fitted to the original's scores, since the labels of rows that trained it would make it too sure.
    scores = original.answers(wanted).scores
    temperature = fit_temperature(original.task, logits, scores) if original.task.routes else 1.0
    with torch.no_grad():
        last.weight.div_(temperature)
        last.bias.div_(temperature)
    facts = StockFacts(
        precision="fp32", architecture=type(model).__name__, texts=len(texts), temperature=temperature, unseen=are_new
    )
    facts |= check_student("The stock model", original, rows, wanted, logits / temperature)
    # In a browser, transformers.js looks for an int8 file unless it is told otherwise.
    model.config.update({} if settings.int8 else {"transformers.js_config": {"dtype": "fp32"}})
    if original.task.takes_several:
        model.config.label_thresholds = original.config.get("label_thresholds") or [0.5] * len(original.labels)

    with quiet_libraries(), explained_write_errors(folder), replacing(folder, note) as staging:
        check_model_output(folder, settings.overwrite)  # again, now that no other run can write here
        model.save_pretrained(staging)
        for weights in staging.glob("*.safetensors"):
            weights.chmod((staging / CONFIG).stat().st_mode)  # safetensors ignores the umask
        save_tokenizer(tokenizer, staging)
        write_host_files(staging, model.config, encoder.max_length)
        (staging / STOCK_ONNX).parent.mkdir()
        write_stock_onnx(model, encoder, staging / STOCK_ONNX)
        graph = Predictor(OnnxBackend(staging / STOCK_ONNX), encoder, original.config)
        facts["difference"] = check_parity(
            graph, lambda some: logits_of(model, encoder, some).numpy(), graph.logits, held[:_PARITY_ROWS]
        )
        if settings.int8:
            samples = [make() for make in encoder.batches(texts[:_RANGE_ROWS], 256)[0]]
            quantize(staging / STOCK_ONNX, samples, staging / STOCK_INT8)
            quantized = Predictor(OnnxBackend(staging / STOCK_INT8), encoder, original.config).logits(held)
            checked = check_student("Its int8 form", original, rows, wanted, quantized)
            facts["int8_agreement"] = checked["agreement"]
            if labelled:
                facts["int8"] = checked["exported"]
        facts["hosts"] = hosts_of(staging, encoder, original.takes_pairs)
        results = Results(metrics={}, rows={}, cautions=[], export=facts) | model_facts(original.config)
        results["max_length"] = encoder.max_length
        results["language"] = original.results().get("language")
        write_json(staging / RESULTS, results)
        write_stock_card(staging, folder.absolute().name, results)
    return results
