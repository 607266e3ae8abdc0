"""Someone who wants the model and the trainer does not load the rest."""

import json

from .tiny import python

MOST_LINES = 3500
LOADED = """
import json, pathlib, sys
from hf_bert_blend import BertBlendConfig, BertBlendForSequenceClassification, BertBlendModel
from hf_bert_blend import BertBlendTrainer, BertBlendTrainingArguments, warm_start

ours = {name: module for name, module in sys.modules.items() if name.startswith("hf_bert_blend")}
lines = {name: pathlib.Path(module.__file__).read_bytes().count(b"\\n") for name, module in ours.items()}
print(json.dumps([lines, list(sys.modules)]))
"""


def test_the_core_is_small_and_loads_no_reader_plot_or_server():
    lines, modules = json.loads(python("-c", LOADED))
    assert "hf_bert_blend.training.trainer" in lines and sum(lines.values()) <= MOST_LINES
    assert not [name for name in lines if name.split(".")[1:2] in (["report"], ["server"]) or ".formats" in name]
    assert not {"matplotlib", "fastapi", "openpyxl", "python_calamine"} & set(modules)
