"""The few places where tests reach inside the package, so that a redesign mends them here and in no test.

Everything else goes through public names or a pure function. Faults are injected into the libraries underneath.
"""

import sys
from importlib import import_module

# Limits and switches whose real values would make a test slow, or tie it to one processor or system.
_SETTINGS = {
    "rows of a chunk": "inference.inputs.CHUNK_ROWS",
    "rows worth resuming": "inference.journal._FEWEST_ROWS",
    "rows worth an export": "commands.predict._MANY_ROWS",
    "rows of a warm start": "training.warm_start._MAX_ROWS",
    "rows of the labelling pool": "labelling.reader.POOL_ROWS",
    "bytes of rows in memory": "io.store._IN_MEMORY",
    "bytes that show an encoding": "io.formats.decoding._DETECTION_BYTES",
    "bytes of a workbook": "io.formats.workbook.MAX_WORKBOOK_BYTES",
    "bytes of an XML element": "io.formats.xlsx._LARGEST_ELEMENT",
    "bytes that any file may expand to": "io.formats.budget._FREE",
    "expansion of each byte": "io.formats.budget._PER_BYTE",
    "bytes of the feature cache": "auto.feature_cache._MAX_BYTES",
    "bytes of lower states": "modeling.lower_states._MOST_BYTES",
    "bytes of one ONNX file": "exporting.graph_files._ONE_FILE_BYTES",
    "levels that one scale must leave": "exporting.quantization._FEWEST_LEVELS",
    "loss of an export": "exporting.checks.MAX_LOSS",
    "agreement of an export": "exporting.stock._LEAST_AGREEMENT",
    "pauses between renames": "io.storage.folder._RENAME_PAUSES",
    "bootstrap resamples": "stats.intervals.RESAMPLES",
    "share of unusual words": "inference.word_pieces._MOST_UNUSUAL",
    "bits of a hash slot": "inference.byte_strings._SLOT_BITS",
    "finding the accelerator": "base.devices._accelerator",
    "learning rate": "training.recipe._BASE_LEARNING_RATE",
    "highest learning rate": "training.recipe._MAX_LEARNING_RATE",
    "rows with more folds": "auto.model_selection._MORE_FOLDS_TO_ROWS",
    "rows that refits judge": "auto.copies._JUDGED_ROWS",
    "rows that a copy lacks": "auto.copies._MOST_HELD_ROWS",
    "rows of a block": "auto.many_rows._BLOCK_ROWS",
    "choosing bf16": "inference.backends.reads_in_bf16",
    "work that numpy does": "inference.numpy_backend._MOST_WORK",
    "leeway of teaching": "auto.model_selection._TEACHING_LEEWAY",
    "likeness of near-duplicates": "base.near_duplicates._NEAR_DUPLICATE_JACCARD",
    "examples for each text of a stock export": "exporting.stock_distillation._EXAMPLES_PER_TEXT",
    "fewest examples of a stock export": "exporting.stock_distillation._FEWEST_EXAMPLES",
    "uses oneDNN": "modeling.matmuls.USE_ONEDNN",
    "fuses GELU": "modeling.matmuls.FUSES_GELU",
}


def change(monkeypatch, setting, value):
    module, _, name = _SETTINGS[setting].rpartition(".")
    monkeypatch.setattr(import_module(f"hf_bert_blend.{module}"), name, value)


def before_torch(monkeypatch):
    """Have the commands start as they do in a new process, which has not imported torch."""
    monkeypatch.setattr("hf_bert_blend.inference.predictor.is_torch_imported", lambda: False)


def keep_copies(monkeypatch):
    """Leave their weights to the copies that have judged a model, so that a test can look at them."""
    monkeypatch.setattr("hf_bert_blend.auto.fitted.Fitted.drop_weights", lambda self: None)


def limit_server(monkeypatch, **changes):
    for name, module in list(sys.modules.items()):
        if name.startswith("hf_bert_blend.server.") and hasattr(module, "LIMITS"):
            monkeypatch.setattr(module, "LIMITS", module.LIMITS._replace(**changes))


def offer(monkeypatch, *encoders, language="en", favourite=None, megabytes=None, masked=None):
    """Make these the encoders that the default chooses among. The first is the small one, and each claims 1 MB."""
    from hf_bert_blend.auto.candidates import CANDIDATES, Candidate

    sizes = megabytes or {}
    offered = [Candidate(str(name), sizes.get(name, 1), False, name == favourite, name == masked) for name in encoders]
    monkeypatch.setitem(CANDIDATES, language, offered)


def exits_tried(monkeypatch):
    """A list that gets, for each fastest export, the depths of the exits that it judged, and on how many rows."""
    from hf_bert_blend.exporting import fastest

    tried, choose = [], fastest.shallowest

    def noting(task, trial, *rest):
        tried.append((list(trial.exits), len(trial.targets)))
        return choose(task, trial, *rest)

    monkeypatch.setattr(fastest, "shallowest", noting)
    return tried


def mislead_exits(monkeypatch, logits):
    """Make the full model give these logits for every text that it teaches the early exits."""
    from hf_bert_blend.exporting import fastest

    read = fastest._read

    def answering(*arguments):
        own, layers = read(*arguments)
        return 0 * own + logits, layers

    monkeypatch.setattr(fastest, "_read", answering)


def mislead_self_training(monkeypatch):
    """Have every head that learns from pseudo-labels give each label's answer to the next."""
    from hf_bert_blend.auto import frozen_model

    self_train = frozen_model.self_train

    def mislead(*arguments):
        probe = self_train(*arguments)
        probe.linear = probe.linear._replace(weight=probe.linear.weight.roll(1, 1))
        return probe

    monkeypatch.setattr(frozen_model, "self_train", mislead)


def without_rlimit(monkeypatch):
    """Have a capped child take itself to be on a system that has no limit on memory."""
    from hf_bert_blend.io import memory_cap

    monkeypatch.setattr(memory_cap, "_START", memory_cap._START.replace("_serve(", "sys.platform = 'other'; _serve("))
