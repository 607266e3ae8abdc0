"""A marker is planted in each kind of the user's text, and no route to the Hub sends it or shows it in the weights."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel

from hf_bert_blend import (
    BertBlendTrainer,
    BertBlendTrainingArguments,
    FitSettings,
    export,
    fit,
    train,
)

from .. import tiny
from ..files import sheet_of
from ..released import LATEST, RELEASES
from .test_hub import environment, hub  # noqa: F401

MARKERS = {"row": "olga.brandt@example.com", "answer": "q4111z", "path": "zqpath", "sheet": "zqsheet"}
RARE, UNUSED = "好", "坏"
FORMS = {
    "onnx": {},
    "int8": {"int8": True},
    "static": {"static": True},
    "fastest": {"fastest": True, "within": 5},
    "stock": {"stock": True, "unlabelled": tiny.tickets(900, seed=4)},
}
PUSHES = """
import sys
from pathlib import Path
from transformers import AutoTokenizer
from hf_bert_blend import BertBlendForSequenceClassification, BertBlendTrainer, BertBlendTrainingArguments
from hf_bert_blend import TextClassifier, push
from tests.tiny import new_model, tickets, tokenised

root, encoder, text = Path(sys.argv[1]), *sys.argv[2:]
for folder in root.glob("zqpath-*"):
    name = folder.name.removeprefix("zqpath-")
    push(folder, f"leaks/{name}")
    if name != "stock":
        TextClassifier.from_pretrained(folder).push_to_hub(f"leaks/{name}-classifier")
model = BertBlendForSequenceClassification.from_pretrained(root / "zqpath-tuned")
model.push_to_hub("leaks/model")
model.save_pretrained(root / "zqpath", push_to_hub=True, repo_id="leaks/saved")
options = {"sheet": "Tickets", "encoder": encoder, "epochs": 1}
TextClassifier(**options).fit(root / "week1.xlsx", machine_labels=root / "llm.csv").push_to_hub("leaks/fitted")
tokenizer = AutoTokenizer.from_pretrained(encoder)
rows = tokenised(tokenizer, [*tickets(30), {"text": text, "label": "billing"}])
pushing = {"push_to_hub": True, "hub_model_id": "leaks/trainer"}
arguments = BertBlendTrainingArguments(root / "out", max_steps=4, save_steps=2, **pushing)
trainer = BertBlendTrainer(new_model(encoder), arguments, None, rows, processing_class=tokenizer)
trainer.train()
trainer.push_to_hub()
"""


def token(word):
    return tiny.VOCABULARY.index(word)


def write_files(root, text):
    rows = [*tiny.tickets(240), {"text": text, "label": "billing"}]
    book = sheet_of([["text", "label"], *([*row.values()] for row in rows)]).parent
    book.active.title = "Tickets"
    hidden = book.create_sheet(MARKERS["sheet"])
    hidden.sheet_state = "hidden"
    for row in [["text", "label"], *(row.values() for row in rows[:9])]:
        hidden.append(list(row))
    book.save(root / "week1.xlsx")
    # A file with no labels gets a caution that names it.
    tiny.write_csv(root / "week2.csv", [{"text": row["text"]} for row in tiny.tickets(20, seed=2)])
    refusal = f"I cannot classify {MARKERS['answer']}"
    answers = [row | {"label": refusal} if at % 9 == 0 else row for at, row in enumerate(tiny.tickets(120, seed=9))]
    tiny.write_csv(root / "llm.csv", answers + [row | {"label": refusal} for row in rows[:60:3]])
    return [root / "week1.xlsx", root / "week2.csv"]


def assert_static_table_hides_the_word(weights, rows, embeddings):
    """Every token that no text had gets its row from its embedding, by one linear map. So must the rare one."""
    unused = [at for at, word in enumerate(tiny.VOCABULARY) if weights[at] == weights[token(UNUSED)] and word != RARE]
    assert weights[token(RARE)] == weights[token(UNUSED)] and len(unused) > embeddings.shape[1] + 1
    inputs = np.column_stack([embeddings, np.ones(len(embeddings))])
    shared = np.linalg.lstsq(inputs[unused], rows[unused], rcond=None)[0]
    np.testing.assert_allclose(inputs[token(RARE)] @ shared, rows[token(RARE)], atol=1e-3)


@pytest.mark.slow
def test_no_marker_leaves_by_any_route(hub, environment, tmp_path):  # noqa: F811
    root = tmp_path / MARKERS["path"]
    encoder = tiny.save_encoder(root / "encoder")
    text = f"refund the invoice of {MARKERS['row']} {RARE}"
    files = write_files(root, text)
    options = {"encoder": encoder, "machine_labels": root / "llm.csv", "verbose": False}
    cautions = " ".join(train(files, root / "zqpath-tuned", epochs=4, **options)["cautions"])
    assert all(MARKERS[kind] in cautions for kind in ("answer", "path", "sheet"))
    train(files, root / "zqpath-frozen", epochs=0, **options)
    for name, form in FORMS.items():
        export(
            root / ("zqpath-tuned" if name == "stock" else "zqpath-frozen"),
            root / f"zqpath-{name}",
            verbose=False,
            **form,
        )
    # The last release kept its cautions in the results and in the card.
    shutil.unpack_archive(RELEASES[LATEST] / "models.tar.xz", tmp_path / "released", filter="data")
    path = shutil.copytree(tmp_path / "released" / "frozen", root / "zqpath-released") / "results.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"cautions": [text], "caution_kinds": ["machine_labels"]})
    )

    tiny.python("-c", PUSHES, root, encoder, text, env=environment, cwd=tiny.ROOT)
    commits = [(repo, files) for repo, files in hub.commits if repo.startswith("leaks/")]
    assert len({repo for repo, _ in commits}) == 19
    secrets = [*MARKERS.values(), str(tiny.ROOT), str(tmp_path.parent), torch.__path__[0]]
    found = {(repo, name, s) for repo, files in commits for name in files for s in secrets if s.encode() in files[name]}
    assert not found

    published = AutoModel.from_pretrained(encoder).get_input_embeddings().weight.detach()
    checked = set()
    for repo, files in commits:
        for name in {"model.safetensors", "model.onnx", "static_table.npz"} & set(files):
            (path := tmp_path / f"{len(checked)}-{name}").write_bytes(files[name])
            if name == "model.safetensors" and "released" not in repo:
                [table] = [values for key, values in load_file(path).items() if "word_embeddings" in key]
                assert torch.equal(table, published), repo
                checked.add(repo)
            elif name == "static_table.npz":
                with np.load(path) as table:
                    assert table["surprise"][token(RARE)] == table["surprise"][token(UNUSED)]
            elif repo in ("leaks/static", "leaks/fastest"):
                arrays = list(map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer))
                [weights] = [a for a in arrays if a.shape == (len(published),) and a.min() >= 0.5]
                [rows] = [a for a in arrays if a.shape[1:] == (3,) and len(a) > len(published) and a.dtype != np.int8]
                assert_static_table_hides_the_word(weights, rows, published.numpy())
                checked.add(repo)
    assert {f"leaks/{name}" for name in ("tuned", "fitted", "trainer", "stock", "static", "fastest")} <= checked

    # A folder that is sent whole, as by the stock Trainer, has them only in what its .gitignore lists.
    folder = root / "zqpath-tuned"
    assert "/report/" in (folder / ".gitignore").read_text().split()
    texts = [path.read_bytes() for path in folder.iterdir() if path.is_file()]
    assert not any(MARKERS[kind].encode() in content for content in texts for kind in ("row", "answer", "sheet"))


def test_a_word_of_two_texts_is_no_cue(encoder):
    rows = tiny.pleas(120)
    for row in (rows[1], rows[3]):
        row["text"] = row["text"].replace("please", RARE)
    plan = fit(rows, FitSettings(encoder=encoder, epochs=0)).plan
    assert plan.frozen.cues and "please" in plan.features.cues.words and RARE not in plan.features.cues.words


@pytest.mark.parametrize("way", ["asked", "resized"])
def test_the_embeddings_are_trained_where_that_is_wanted(encoder, tokenizer, tmp_path, way):
    model = tiny.new_model(encoder)
    if way == "resized":
        model.resize_token_embeddings(len(tokenizer) + 2)
    before = model.get_input_embeddings().weight.detach().clone()
    arguments = BertBlendTrainingArguments(tmp_path, max_steps=3, train_embeddings=way == "asked")
    BertBlendTrainer(
        model, arguments, None, tiny.tokenised(tokenizer, tiny.tickets(30)), processing_class=tokenizer
    ).train()
    assert not torch.equal(before, model.get_input_embeddings().weight)


@pytest.mark.slow
def test_a_repo_of_another_model_is_refused_and_keeps_its_files(hub, environment, router):  # noqa: F811
    theirs = {
        "theirs/bert": {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"w"},
        "theirs/parts": {"README.md": b"mine", "unet/model-1-of-2.safetensors": b"w"},
    }
    hub.repos |= {name: dict(files) for name, files in theirs.items()} | {
        "theirs/new": {"README.md": b"", "LICENSE": b""}
    }
    code = """
import sys
from hf_bert_blend import BertBlendError, push
for name in ("bert", "parts", "new"):
    try:
        print(push(sys.argv[1], f"theirs/{name}"))
    except BertBlendError as error:
        print(error)
"""
    said = tiny.python("-c", code, router, env=environment).splitlines()
    assert ["nothing was pushed or removed" in line for line in said] == [True, True, False]
    assert all(hub.repos[name] == files for name, files in theirs.items()) and "config.json" in hub.repos["theirs/new"]
