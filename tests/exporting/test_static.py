import json
import pickle
import random
import re
import shutil

import numpy as np
import pytest
from onnxruntime import InferenceSession
from sklearn.linear_model import Ridge

from hf_bert_blend import BertBlendError, Predictor, calibrate, evaluate, export, review, summarise, train
from hf_bert_blend.exporting.static import write_static_onnx
from hf_bert_blend.exporting.static_table import StaticFeatures
from hf_bert_blend.inference.backends import OnnxBackend
from hf_bert_blend.inference.static_backend import StaticBackend
from hf_bert_blend.report.verdict import routing_sentence

from ..tiny import (
    RANDOM_EMBEDDINGS,
    VOCABULARY,
    out_of_fold,
    priced_pairs,
    python,
    save_encoder,
    tagged_tickets,
    tickets,
)

# scipy takes a None in sys.modules for the module itself, so torch cannot be blocked that way.
NO_TORCH = """
import sys
try:
    import hf_bert_blend.__main__
finally:
    assert not {"torch", "transformers"} & set(sys.modules)
"""
NEW = tickets(400, seed=7)
TEXTS = [row["text"] for row in NEW[:40]]


def random_table():
    generator = np.random.default_rng(0)
    ids = [generator.integers(1, 12, size) for size in generator.integers(1, 20, 80)]
    features = StaticFeatures(ids, generator.normal(size=(15, 6)).astype(np.float32), max_length=9)
    targets = generator.normal(size=(80, 3))
    return ids, features, targets, features.fit(features(ids), targets)


def test_the_table_is_the_ridge_regression():
    ids, features, targets, linear = random_table()
    terms = features(ids).toarray() * features.weights
    design = np.hstack([terms[:, :15] @ features.embeddings, 0.5 * terms])
    design[:, :6] -= design[:, :6].mean(0)
    mean = targets.mean(0)
    wanted = Ridge(0.3, fit_intercept=False).fit(design, targets - mean).predict(design) + mean
    np.testing.assert_allclose(linear(features(ids)), wanted, atol=0.01)


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_graph_and_the_backend_are_the_table_however_a_text_is_padded_or_cut(side, tmp_path):
    ids, features, _, linear = random_table()
    table = features.table(linear)
    write_static_onnx(table, features.embeddings, tmp_path / "model.onnx")
    padded = np.array([np.pad(row, (0, 20 - len(row))[:: 1 if side == "right" else -1]) for row in ids])
    given = {"input_ids": padded, "attention_mask": (padded > 0).astype(np.int64)}
    found = InferenceSession(tmp_path / "model.onnx").run(None, given)[0]
    np.testing.assert_allclose(found, linear(features(ids)), atol=1e-4)
    table.save(tmp_path / "table.npz", features.embeddings, np.zeros(15))
    halved = StaticBackend(tmp_path / "table.npz", temperature=2).run([lambda: given], ["logits"])[0][0]
    np.testing.assert_allclose(2 * halved, found, atol=1e-4)


def test_a_pair_of_tokens_that_few_texts_have_gets_no_row():
    ids = [np.array(row) for row in ([1, 2], [1, 2], [1, 2], [3, 4, 3, 4, 3, 4], [3, 4])]
    assert StaticFeatures(ids, np.eye(5, dtype=np.float32), 9)(ids)[:, 5:].getnnz(1).tolist() == [1, 1, 1, 0, 0]


def test_it_answers_like_any_export(static):
    predictor = Predictor.from_pretrained(static)
    claimed = predictor.results()
    assert claimed["export"]["unlabelled"] == 200 and claimed["metrics"]["macro_f1"] == claimed["export"]["exported"]
    assert evaluate(static, NEW)["metrics"]["macro_f1"] > max(claimed["metrics"]["macro_f1"] - 0.04, 0.9)
    together = predictor(TEXTS)
    assert [predictor(text)[0] for text in TEXTS] == [pytest.approx(row, abs=1e-3) for row in together]
    assert pickle.loads(pickle.dumps(predictor))(TEXTS) == together
    assert np.mean([row["decision"] == "auto" for row in together]) > 0.5
    assert predictor("好 坏 ? ! 好")[0]["novel"]
    assert predictor("please refund today", explain=True)[0]["words"][0]["word"] == "refund"
    assert [row["truncated"] for row in predictor(["refund", "refund " * 5000, " "])] == [False, True, False]
    snippet = re.search(r"```python\n(.*?)```", (static / "README.md").read_text("utf-8"), re.DOTALL)[1]
    label, score = python("-c", snippet.replace("Your text here", "refund my parcel"), cwd=static.parent).split()
    wanted = predictor("refund my parcel")[0]
    assert (label, float(score)) == (wanted["label"], pytest.approx(wanted["score"], abs=1e-4))


def test_novelty_flags_other_words_and_few_usual_texts_and_review_agrees(static, tmp_path):
    predictor = Predictor.from_pretrained(static)
    usual = predictor([row["text"] for row in NEW])
    assert 0 < np.mean([row["novel"] for row in usual]) < 0.06
    assert np.median([row["novelty"] for row in usual]) == pytest.approx(0, abs=0.2)
    assert all(
        row["novel"] and row["decision"] == "review" for row in predictor(["refund 好 坏 好", "好 坏 parcel 坏"])
    )
    assert review(static, {"text": ["好 坏", "坏 坏 好"]}, tmp_path / "sheet.csv", verbose=False)["novel"] == 2


def test_what_it_keeps_is_its_own_and_not_the_originals(frozen, static, tmp_path):
    predictor = Predictor.from_pretrained(static)
    kept = out_of_fold(static)
    assert (kept["logits"].argmax(1) == kept["targets"]).mean() == predictor.results()["metrics"]["accuracy"]
    assert not np.allclose(kept["logits"], out_of_fold(frozen)["logits"], atol=0.1)
    assert np.load(static / "report/rows/embeddings.npz")["embeddings"].shape[1] == predictor.embed("refund").shape[1]
    shares = summarise(static, NEW, tmp_path / "week")["shares"]
    assert [found["share"] for found in shares.values()] == pytest.approx([1 / 3] * 3, abs=0.05)


def test_no_command_imports_torch_for_it_and_calibrating_reaches_its_graph(static, tmp_path):
    folder, rows = shutil.copytree(static, tmp_path / "m"), tmp_path / "rows.jsonl"
    rows.write_text("\n".join(map(json.dumps, tickets(600, seed=5))))
    assert "auto" in python("-c", NO_TORCH, "predict", folder, "-i", rows, "-o", tmp_path / "out.csv")
    assert json.loads(python("-c", NO_TORCH, "calibrate", folder, rows, "--json"))["routing"]["certified"]
    ours = Predictor.from_pretrained(folder)
    graph = Predictor(OnnxBackend(folder / "model.onnx"), ours.encoder, ours.config)
    assert ours.config["temperature"] != Predictor.from_pretrained(static).config["temperature"]
    for name in ("logits", "embeddings"):
        np.testing.assert_allclose(ours.logits(TEXTS, name), graph.logits(TEXTS, name), atol=1e-3)


def test_a_damaged_table_is_named(static, tmp_path):
    path = shutil.copytree(static, tmp_path / "m") / "static_table.npz"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(BertBlendError, match=r"static_table\.npz is cut short"):
        Predictor.from_pretrained(tmp_path / "m")


@pytest.mark.slow
def test_a_teacher_that_knows_its_rows_by_heart_does_not_flatter_it(encoder, tmp_path):
    generator = random.Random(0)
    rows = [{"text": " ".join(generator.sample(VOCABULARY[5:67], 6)), "label": "abc"[at % 3]} for at in range(150)]
    options = {"head": "text_cnn", "epochs": 12, "learning_rate": 2e-3, **RANDOM_EMBEDDINGS}
    train(rows, tmp_path / "m", encoder=encoder, verbose=False, **options)
    assert evaluate(tmp_path / "m", rows)["metrics"]["accuracy"] > 0.95
    config = tmp_path / "m" / "config.json"
    for name, published in (("with", encoder), ("without", "")):
        config.write_text(json.dumps(json.loads(config.read_text("utf-8")) | {"encoder_name": published}))
        results = export(tmp_path / "m", tmp_path / name, static=True)
        assert results["metrics"]["accuracy"] < 0.45 and results["routing"]["threshold"] is None
        assert np.mean([row["score"] for row in Predictor.from_pretrained(tmp_path / name)(TEXTS)]) < 0.5
    assert not np.allclose(*(out_of_fold(tmp_path / name)["logits"] for name in ("with", "without")), atol=0.01)


def test_the_command_prints_the_cost_and_new_rows_measure_it(router, tmp_path, command, follow):
    done = command("export", router, "-o", tmp_path / "x", "--static")
    assert re.search(r"(loses|gains) [\d.]+ points.* new rows", done.out) and "--unlabelled FILE" in done.out
    assert follow(done.out).out


def test_it_neither_learns_the_rows_that_judge_it_nor_counts_a_novel_one_as_routed(frozen, tmp_path):
    novel = [row | {"text": f"{row['text']} {'hello ' * (400 + at)}"} for at, row in enumerate(NEW[:40])]
    rows = [*NEW[40:], *novel]
    results = export(frozen, tmp_path, static=True, data=rows, unlabelled=[row["text"] for row in rows])
    assert not results["export"]["estimated"] and results["export"]["unlabelled"] == 0
    answers = Predictor.from_pretrained(tmp_path)([row["text"] for row in rows])
    routed = np.mean([answer["decision"] == "auto" for answer in answers])
    assert routed < 0.92 and results["export"]["routed"][1] == pytest.approx(routed, abs=0.02)


def test_an_export_of_a_folder_without_its_rows_still_cannot_tell_them(frozen, tmp_path):
    bare = shutil.copytree(frozen, tmp_path / "m", ignore=shutil.ignore_patterns("report"))
    export(bare, tmp_path / "x", int8=True, data=NEW[:50])
    assert "overlap" in calibrate(tmp_path / "x", NEW[50:])["caution_kinds"]


@pytest.mark.parametrize(("count", "picked", "is_used"), [(400, 0, True), (200, 0, False), (400, 200, False)])
def test_given_rows_are_spent_only_if_enough_are_fair(count, picked, is_used, frozen, tmp_path, capsys):
    rows = [row | {"review_reason": "unsure" if place < picked else "Random"} for place, row in enumerate(NEW[:count])]
    results = export(frozen, tmp_path, static=True, data=rows)
    assert results["export"]["estimated"] != is_used
    assert ("was not used" in capsys.readouterr().err) != is_used
    assert "not a guarantee" in routing_sentence(results)
    if is_used:
        with pytest.raises(BertBlendError, match="not trained on"):
            calibrate(tmp_path, rows)
    else:
        assert calibrate(tmp_path, rows, min_recall={"billing": 0.5})["routing"]["certified"]
    assert "guarantee" not in routing_sentence(evaluate(tmp_path, tickets(200, seed=11)))
    assert Predictor.from_pretrained(tmp_path).config["format_version"] >= 4


def test_it_does_not_learn_the_texts_that_judge_it(frozen, tmp_path):
    facts = export(frozen, tmp_path, static=True, data=NEW, unlabelled=[*TEXTS, "a parcel of my own"])["export"]
    assert not facts["estimated"] and facts["unlabelled"] == 1


def test_multi_label_regression_and_another_encoder(tagger, pricer, tmp_path, capsys):
    capsys.readouterr()
    export(tagger, tmp_path / "t", static=True, verbose=False)
    assert not capsys.readouterr().err
    assert evaluate(tmp_path / "t", tagged_tickets(700)[400:])["metrics"]["macro_f1"] > 0.85
    export(pricer, tmp_path / "p", static=True)
    new = priced_pairs(300)[200:]
    found = Predictor.from_pretrained(tmp_path / "p")([(row["text"], row["text_pair"]) for row in new])
    errors = [abs(answer["value"] - row["label"]) for answer, row in zip(found, new, strict=True)]
    assert np.mean(errors) < 3000  # the mean price errs by 6,700
    train(tickets(150), tmp_path / "m", encoder=save_encoder(tmp_path / "e", "gpt2", layers=2), epochs=0, verbose=False)
    export(tmp_path / "m", tmp_path / "x", static=True)
    assert Predictor.from_pretrained(tmp_path / "x")("refund the invoice charge")[0]["label"] == "billing"


def test_what_cannot_be_made_is_refused_and_leaves_nothing(frozen, tmp_path):
    with pytest.raises(BertBlendError, match="static=True or int8=True, not both"):
        export(frozen, tmp_path / "x", static=True, int8=True)
    copy = shutil.copytree(frozen, tmp_path / "m")
    (copy / "report/rows/out_of_fold.npz").unlink()
    with pytest.raises(BertBlendError, match="must be checked on real rows"):
        export(copy, tmp_path / "x", static=True)
    shutil.rmtree(copy / "report")
    with pytest.raises(BertBlendError, match="this one has none"):
        export(copy, tmp_path / "x", static=True)
    assert not (tmp_path / "x").exists()
