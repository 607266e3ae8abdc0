import ast
import json
import os
import re
import subprocess
import sys
import threading

import pytest

from hf_bert_blend import Predictor

from ..tiny import ROOT, python, tickets, without_package
from .stand_in_hub import StandInHub

pytestmark = pytest.mark.slow

PUSHES = """
import sys
from transformers import AutoTokenizer, Trainer, TrainingArguments
from hf_bert_blend import BertBlendTrainer, BertBlendTrainingArguments, Predictor, TextClassifier, push
from tests.tiny import new_model, tickets, tokenised, write_csv

encoder, router, folder = sys.argv[1:]
push(router, "me/command")
assert Predictor.from_pretrained("me/command")(["refund"]) == Predictor.from_pretrained(router)(["refund"])
new_model(encoder).push_to_hub("me/model")
classifier = TextClassifier(encoder=encoder, epochs=0).fit([row["text"] for row in tickets(60)], [7, 8, 9] * 20)
assert classifier.push_to_hub("me/classifier").endswith("me/classifier")
assert TextClassifier.from_pretrained("me/classifier").predict(["refund invoice"]).tolist() == [7]

tokenizer = AutoTokenizer.from_pretrained(encoder)
write_csv(f"{folder}/my_rows.csv", tickets(3))
arguments = BertBlendTrainingArguments(
    folder, max_steps=4, save_steps=2, push_to_hub=True, hub_model_id="me/trainer", hub_strategy="checkpoint"
)
rows = tokenised(tokenizer, tickets(30))
trainer = BertBlendTrainer(new_model(encoder), arguments, None, rows, rows, processing_class=tokenizer)
trainer.train()
trainer.evaluate()
trainer.push_to_hub()

arguments = TrainingArguments(folder + "-stock", max_steps=2, push_to_hub=True, hub_model_id="stock/trainer")
Trainer(new_model(encoder), arguments, None, rows, processing_class=tokenizer).train()
"""


@pytest.fixture(scope="module")
def hub():
    with StandInHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def environment(hub, tmp_path):
    settings = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_dummy", "HF_HOME": str(tmp_path / "home")}
    return {**os.environ, **settings, "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def test_each_way_to_push_leaves_a_repo_that_loads_by_id(hub, environment, encoder, router, tmp_path):
    python("-c", PUSHES, encoder, router, tmp_path, env=environment, cwd=ROOT)
    assert hub.private["me/command"] and hub.private["me/classifier"] and hub.private["me/trainer"]
    for name in ("me/trainer", "stock/trainer"):
        during_training = next(files for repo, files in hub.commits if repo == name)
        assert {"modeling_bert_blend.py", "heads.py", "tokenizer.json", "model.safetensors"} <= set(during_training)
    secrets = [str(tmp_path.parent), *(row["text"] for row in tickets(900, noise=0.02) if len(row["text"]) > 30)]
    for repo, files in (commit for commit in hub.commits if commit[0].startswith("me/")):
        assert not any("/" in name or name.endswith((".csv", ".bin", ".pt")) for name in files)
        assert not any(secret.encode() in content for content in files.values() for secret in secrets)
        assert b"More Information Needed".lower() not in files["README.md"].lower(), repo
    assert b"model-index" in hub.repos["me/trainer"]["README.md"]

    cards = [hub.repos[f"me/{name}"]["README.md"].decode() for name in ("command", "trainer", "model", "classifier")]
    snippets = [re.search(r"```python\n(.*?)```", card, re.DOTALL)[1] for card in cards]
    printed = without_package("\n".join(snippets), env=environment, cwd=tmp_path / "home").splitlines()
    expected = Predictor.from_pretrained(router)("Your text here")[0]
    assert len(printed) == 4 and ast.literal_eval(printed[0])[0]["score"] == pytest.approx(expected["score"], abs=1e-4)


def test_a_dataset_by_id(hub, environment):
    lines = [json.dumps(row) for row in tickets(9)]
    hub.repos["me/rows"] = {"train.jsonl": "\n".join(lines[:6]).encode(), "test.jsonl": "\n".join(lines[6:]).encode()}
    # `datasets` reports each load of a packaged builder to a fixed host, which a test must not reach.
    environment["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
    found = json.loads(python("-m", "hf_bert_blend", "inspect", "me/rows", "--json", env=environment))
    assert (found["rows"], found["splits"]) == (6, {"test": 3})


REFUSALS = """
import json, shutil, sys
from pathlib import Path
from hf_bert_blend import BertBlendError, BertBlendTrainer, BertBlendTrainingArguments, push
from tests.tiny import new_model

encoder, router, folder = sys.argv[1:]
card = shutil.copytree(router, Path(folder, "m")) / "README.md"
card.write_text(card.read_text().replace("---", "---\\nlicense: whatever", 1))
private = BertBlendTrainingArguments(folder, push_to_hub=True, hub_model_id="me/open", hub_private_repo=True)
for attempt in (
    lambda: push(router, "denied/a"),
    lambda: push(router, "dropped/a"),
    lambda: push(router, "full/a"),
    lambda: push(card.parent, "me/card"),
    lambda: push(router, "me/open"),
    lambda: new_model(encoder).push_to_hub("me/open", private=True),
    lambda: BertBlendTrainer(new_model(encoder), private),
    lambda: push(router, "me/closed", public=True),
):
    try:
        attempt()
    except BertBlendError as error:
        print(json.dumps(str(error)))
"""


def test_a_refused_push_says_why_and_sends_nothing(hub, environment, encoder, router, tmp_path):
    hub.repos |= {"me/open": {}, "me/closed": {}}
    hub.private |= {"me/open": False, "me/closed": True}
    before, printed = len(hub.commits), python("-c", REFUSALS, encoder, router, tmp_path, env=environment, cwd=ROOT)
    causes = [
        "write access",
        "connection",
        "Free some storage",
        "license is not valid",
        *["is public"] * 3,
        "is private",
    ]
    assert [cause for cause, line in zip(causes, printed.splitlines(), strict=True) if cause not in line] == []
    assert len(hub.commits) == before


def test_a_push_with_no_token(environment, router):
    arguments = [sys.executable, "-m", "hf_bert_blend", "push", router, "me/a"]
    done = subprocess.run(arguments, env=environment | {"HF_TOKEN": ""}, capture_output=True, text=True)
    assert done.returncode == 2 and "hf auth login" in done.stderr and "Traceback" not in done.stderr


def test_a_push_leaves_nothing_of_the_earlier_model_and_all_of_the_users(hub, environment, encoder, released):
    earlier = {path.name: path.read_bytes() for path in (released / "blend").iterdir() if path.is_file()}
    card = earlier["README.md"].replace(b"---", b"---\nlicense: mit", 1) + b"\n## Contact\n\nAsk the support team.\n"
    hub.repos["me/again"] = earlier | {"README.md": card, "model.onnx": b"old", "notes.txt": b"mine"}
    code = "import sys; from tests.tiny import new_model\nfor head in ('pooler', 'text_cnn'): "
    python("-c", code + "new_model(sys.argv[1], head).push_to_hub('me/again')", encoder, env=environment, cwd=ROOT)
    files = hub.repos["me/again"]
    assert not {"results.json", "model.onnx", "pretrained.py", "unpadded.py"} & set(files) and "notes.txt" in files
    card = files["README.md"].decode()
    assert all(card.count(words) == 1 for words in ("license: mit", "## Contact", "Ask the support team.", "## Use"))
    assert not any(stale in card for stale in ("model-index", "Accuracy", "right on", "pooler", "`blend`", "precision"))
