"""`export --stock`: a folder with no remote code, for hosts that run none."""

from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedModel

from ..assessment.cross_fitted import Outcomes
from ..assessment.kept_rows import kept_outcomes
from ..data.rows import Text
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
from .stock_checks import StockFacts, check_agreement, check_loss, matching_temperature
from .stock_hosts import hosts_of, write_host_files
from .stock_rows import stock_rows
from .stock_teaching import StartKeeper, logits_of, taught

_PARITY_ROWS, _RANGE_ROWS, _MAX_DIFFERENCE = 64, 200, 1e-3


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
    texts, held, labelled, are_new = stock_rows(original, settings)
    encoder = StartKeeper(original.encoder)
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

    def check(name: str, found: np.ndarray) -> StockFacts:
        if labelled:
            return check_loss(name, original, wanted, found, labelled, outcomes)
        return check_agreement(name, original, wanted, found)

    facts |= check("The stock model", logits / temperature)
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
        facts["difference"] = _check_parity(graph, model, held[:_PARITY_ROWS])
        if settings.int8:
            samples = [make() for make in encoder.batches(texts[:_RANGE_ROWS], 256)[0]]
            quantise(staging / STOCK_ONNX, samples, staging / STOCK_INT8)
            rounded = Predictor(OnnxBackend(staging / STOCK_INT8), encoder, original.config).logits(held)
            checked = check("Its int8 form", rounded)
            facts["int8_agreement"] = checked["agreement"]
            if labelled:
                facts["int8"] = checked["exported"]
        facts["hosts"] = hosts_of(staging, encoder, original.takes_pairs)
        results = Results(metrics={}, rows={}, cautions=[], export=facts) | model_facts(original.config)
        results["language"] = original.results().get("language")
        write_json(staging / RESULTS, results)
        write_stock_card(staging, folder.absolute().name, results)
    return results
