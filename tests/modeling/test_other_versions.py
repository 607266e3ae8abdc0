"""Saved folders, without this package, on the other releases of transformers that people have."""

import ast
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from hf_bert_blend import BertBlendError, Predictor, upgrade
from hf_bert_blend.modeling.tokenizer_files import save_tokenizer

from ..tiny import ENCODERS, HEADS, ROOT, new_model, save_encoder, without_package

# scripts/test --all installs them.
OVERLAYS = Path(os.environ.get("TRANSFORMERS_OVERLAYS", ROOT / ".venv" / "overlays"))
TEXTS = ["refund", "why is my parcel still late today", "please help " * 99 + "password locked"]
SCORE = """
if {version!r} == "5.0.":
    sys.modules["kernels"] = None  # the pinned one is too new for it
import json, transformers
from transformers import AutoModel, AutoModelForSequenceClassification, pipeline
assert transformers.__version__.startswith({version!r})
found = {{}}
for name, inputs in {inputs!r}.items():
    classify = pipeline("text-classification", name, trust_remote_code=True)
    classify.tokenizer.padding_side = "left"
    base = AutoModel.from_pretrained(name, trust_remote_code=True)
    features = base(**classify.tokenizer("late parcel", return_tensors="pt")).pooler_output
    found[name] = [[row["score"] for row in classify(inputs, batch_size=3)], features[0].tolist()]
classify.model.save_pretrained("again")
classify.tokenizer.save_pretrained("again")
assert pipeline("text-classification", "again", trust_remote_code=True)(inputs[0]) == classify(inputs[0])
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory, encoder, tokenizer, router, tagger, pricer):
    root = tmp_path_factory.mktemp("portable")
    models = {head: new_model(encoder, head) for head in HEADS} | {"prefix": new_model(encoder, prefix_ids=[7, 8])}
    models |= {kind: new_model(save_encoder(root / "encoders" / kind, kind, layers=2)) for kind in list(ENCODERS)[1:]}
    for name, model in models.items():
        model.save_pretrained(root / name)
        save_tokenizer(tokenizer, root / name)
    for name, folder in {"tagger": tagger, "pricer": pricer, "router": router}.items():
        shutil.copytree(folder, root / name)
    return [root / name for name in [*models, "tagger", "pricer", "router"]]


@pytest.mark.parametrize("version", ["4.57", "5.0", "5.15", "installed"])
@pytest.mark.slow
def test_the_scores_are_the_same(version, folders, released, tokenizer, tmp_path):
    overlay = OVERLAYS / version
    if version != "installed" and not overlay.exists():
        pytest.skip("scripts/test --all installs the other versions")
    for head in HEADS:
        upgrade(released / head)
    predictors = {str(path): Predictor.from_pretrained(path) for path in [*(released / h for h in HEADS), *folders]}
    inputs = {
        name: [{"text": "hello", "text_pair": text} for text in TEXTS] if predictor.takes_pairs else TEXTS
        for name, predictor in predictors.items()
    }
    code = SCORE.format(version="" if version == "installed" else f"{version}.", inputs=inputs)
    environment = {**os.environ, "PYTHONPATH": str(overlay), "HF_MODULES_CACHE": str(tmp_path / "modules")}
    found = json.loads(without_package(code, env=environment, cwd=tmp_path).splitlines()[-1])
    for name, predictor in predictors.items():
        features = (
            predictor.backend.model.model(**tokenizer("late parcel", return_tensors="pt")).pooler_output[0].detach()
        )
        scores = [row["score"] for row in predictor(inputs[name])]
        np.testing.assert_allclose(found[name][0], scores, atol=1e-4, rtol=1e-5, err_msg=name)
        np.testing.assert_allclose(found[name][1], features, atol=1e-4, err_msg=name)


def test_an_upgrade_changes_the_code_and_nothing_else(released, router, command):
    folder = released / "blend"
    before = Predictor.from_pretrained(folder)(TEXTS)
    kept = {path: path.read_bytes() for path in folder.rglob("*") if re.search(r"report/.*\.|model\.s", str(path))}
    results = Predictor.from_pretrained(folder).results()
    assert command("upgrade", folder).status == 0
    assert Predictor.from_pretrained(folder).results().items() >= results.items()
    assert {path.name: path.read_text() for path in folder.glob("*.py")} == {
        p.name: p.read_text() for p in router.glob("*.py")
    }
    assert len(kept) > 5 and all(path.read_bytes() == content for path, content in kept.items())
    assert Predictor.from_pretrained(folder)(TEXTS) == before
    with pytest.raises(BertBlendError, match="needs no upgrade"):
        upgrade(released / "int8")


def test_the_saved_code_touches_nothing_private_and_imports_only_torch_and_transformers(router):
    nodes = [node for path in router.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    private = {node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)}
    overridden = {"_init_weights", "_apply", "_load_from_state_dict"}  # which a subclass is meant to
    assert private - overridden == {"_notice_changes", "_samples", "_may_train", "_delegates", "_is_encoders"}
    imported = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert {name.split(".")[0] for name in imported} == {
        "collections",
        "copy",
        "inspect",
        "typing",
        "logging",
        "peft",  # only where it is installed
        "torch",
        "transformers",
    }
