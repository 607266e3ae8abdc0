"""Texts that fit no label, and files that are unlike the rows which a model was measured on."""

import json
import random
import shutil

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer

from hf_bert_blend import (
    BertBlendError,
    Predictor,
    TextClassifier,
    calibrate,
    evaluate,
    export,
    predict_file,
    review,
    summarise,
    train,
)
from hf_bert_blend.io.provenance import RANDOM
from hf_bert_blend.stats.selective_prediction import routing_for

from .. import seams, tiny
from ..files import lines_of
from ..server.running import serving

NONE = "none of these"
USUAL = [row["text"] for row in tiny.tickets(200, seed=5)]


def strange(count, seed=0):
    generator = random.Random(seed)
    return [" ".join(generator.choices("0123456789?!好坏", k=7)) for _ in range(count)]


def real_rows(count, seed, word="refund"):
    """Half fit a label. The others fit none, and some of those have a label's word."""
    generator = random.Random(seed)
    others = [f"{text} {generator.choice([word, ''])}".strip() for text in strange(count // 2, seed)]
    rows = tiny.tickets(count // 2, seed=seed) + [{"text": text, "label": NONE} for text in others]
    return generator.sample(rows, len(rows))


def as_file(path, texts):
    return tiny.write_csv(path, [{"text": text} for text in texts])


def share(found, label=NONE):
    return np.mean([row["label"] == label for row in found])


@pytest.fixture(scope="module")
def open_set(trained):
    return trained("open", tiny.tickets(300), epochs=0, other=NONE)


def test_other_needs_no_rows_and_is_never_routed(open_set):
    predictor = Predictor.from_pretrained(open_set)
    far, usual = predictor(strange(40), as_a_whole=False), predictor(USUAL)
    assert predictor.labels == [*tiny.TOPICS, NONE]
    assert share(far) >= 0.9 and share(usual) < 0.2
    assert {row["decision"] for row in far + usual if row["label"] == NONE} == {"review"}
    assert np.mean([row["decision"] == "auto" for row in usual]) > 0.5


def test_the_stock_pipeline_and_one_typed_text_give_the_same_answers(open_set, command):
    texts = USUAL[:5] + strange(5)
    code = f"""
import json, transformers
classify = transformers.pipeline("text-classification", model={str(open_set)!r}, trust_remote_code=True)
print(json.dumps(classify({texts!r}, batch_size=4)))"""
    piped = json.loads(tiny.without_package(code).splitlines()[-1])
    typed = [json.loads(line) for line in command("predict", open_set, *texts, "--json").out.splitlines()]
    expected = Predictor.from_pretrained(open_set)(texts, explain=True)
    assert 0 < share(expected) < 1
    for found in (piped, typed):
        assert [row["label"] for row in found] == [row["label"] for row in expected]
        np.testing.assert_allclose(*([row["score"] for row in rows] for rows in (found, expected)), atol=1e-3)


@pytest.mark.parametrize("form", ["static", tiny.slow("int8"), tiny.slow("fastest"), tiny.slow("fp32")])
def test_every_export_gives_it_in_any_runtime(open_set, tmp_path, form):
    export(open_set, tmp_path / "out", verbose=False, **{form: True} if form != "fp32" else {})
    texts = USUAL[:60] + strange(20)
    predictor = Predictor.from_pretrained(tmp_path / "out")
    found = predictor(texts)
    assert share(found[60:]) >= 0.9 and share(found[:60]) < 0.3
    session = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx")
    for text, expected in zip(texts[55:65], predictor.logits(texts[55:65]), strict=True):
        tokens = Tokenizer.from_file(str(tmp_path / "out" / "tokenizer.json")).encode(text)
        inputs = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        logits = session.run(["logits"], {spec.name: np.array([inputs[spec.name]]) for spec in session.get_inputs()})
        np.testing.assert_allclose(logits[0][0], expected, atol=0.02, rtol=0.01)


@pytest.mark.slow
def test_a_stock_export_learns_it_too(open_set, tmp_path, monkeypatch):
    from transformers import pipeline

    seams.change(monkeypatch, "loss of an export", 1.0)
    export(open_set, tmp_path / "stock", stock=True, unlabelled={"text": strange(300, seed=1)}, verbose=False)
    classify = pipeline("text-classification", model=str(tmp_path / "stock"))
    assert share(classify(strange(30))) > 0.7 and share(classify(USUAL[:60])) < 0.4


def test_rows_that_fit_no_label_set_the_boundary_and_are_not_learnt(encoder):
    rows, others = tiny.tickets(150), [row for row in real_rows(80, 1) if row["label"] == NONE]
    without = TextClassifier(encoder=encoder, epochs=0, other=NONE).fit(rows)
    fitted = TextClassifier(encoder=encoder, epochs=0).fit(rows + others)  # this label needs no option
    own = [
        model.predictor_.logits(USUAL)[:, :3] * model.predictor_.config["temperature"] for model in (without, fitted)
    ]
    np.testing.assert_allclose(*own, atol=1e-3)
    assert fitted.results_["other_rows"]["rows"] == 40 and fitted.results_["label_counts"][NONE] == 40
    assert fitted.score(real_rows(300, 2), "label") > without.score(real_rows(300, 2), "label")


@pytest.mark.parametrize("head", ["blend_cnn", tiny.slow("pooler")])
def test_another_head_keeps_its_scores_and_other_may_be_a_number(encoder, head, tmp_path):
    rows = tiny.tickets(tiny.FEW)
    texts, labels = [row["text"] for row in rows], [list(tiny.TOPICS).index(row["label"]) for row in rows]
    plain, fitted = (
        TextClassifier(encoder=encoder, head=head, epochs=2, other=other).fit(texts, labels) for other in (None, -1)
    )
    np.testing.assert_allclose(fitted.predictor_.logits(USUAL)[:, :3], plain.predictor_.logits(USUAL), atol=1e-4)
    fitted.save_pretrained(tmp_path / "model")
    loaded = TextClassifier.from_pretrained(tmp_path / "model")
    assert fitted.classes_.tolist() == loaded.classes_.tolist() == [0, 1, 2, -1]
    np.testing.assert_allclose(loaded.predict_proba(USUAL), fitted.predict_proba(USUAL), atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (tiny.tagged_tickets(30), "exactly one label"),
        (tiny.tickets(12), "needs 20 rows"),
        ([row for row in real_rows(120, 1) if row["label"] in (NONE, "login")], "two labels or more"),
    ],
)
def test_other_is_refused_where_it_cannot_work(encoder, rows, cause):
    with pytest.raises(BertBlendError, match=cause):
        TextClassifier(encoder=encoder, epochs=0, other=NONE).fit(rows)


def test_confidence_falls_with_novelty_and_the_score_does_not(frozen):
    found = Predictor.from_pretrained(frozen)(USUAL[:20] + strange(9))
    ratios = [row["confidence"] / row["score"] for row in found]
    assert np.median(ratios[:20]) > 0.95 and np.median(ratios[20:]) < 0.7


def test_an_unlike_file_is_not_routed_until_checked_rows_set_a_threshold(frozen, tmp_path, command, follow):
    model, rows = shutil.copytree(frozen, tmp_path / "model"), real_rows(600, 3, word="")
    source = as_file(tmp_path / "week.csv", [row["text"] for row in rows])
    alone = Predictor.from_pretrained(model)([row["text"] for row in rows], as_a_whole=False)
    said = command("predict", model, "-i", source, "-o", tmp_path / "out.csv").err
    written = lines_of(tmp_path / "out.csv")
    assert "every text goes to review" in said and any(row["decision"] == "auto" for row in alone)
    assert {row["decision"] for row in written} == {"review"}
    assert [row["predicted_label"] for row in written] == [row["label"] for row in alone]
    np.testing.assert_allclose([float(row["score"]) for row in written], [row["score"] for row in alone], atol=1e-4)

    drawn = follow(said).out
    truth = {row["text"]: row["label"] for row in rows}
    sheet = lines_of(tmp_path / "checked.csv")
    assert sum(bool(row["review_order"]) for row in sheet) == 150
    tiny.write_csv(
        tmp_path / "checked.csv",
        [row | {"corrected_label": row["review_order"] and truth[row["text"]]} for row in sheet],
    )
    assert "of the rows fit none of its labels" in follow(drawn).out
    calibrate(model, tmp_path / "checked.csv", target_precision=0.9, verbose=False)
    said = command("predict", model, "-i", source, "-o", tmp_path / "again.csv").err
    routed = [row for row in lines_of(tmp_path / "again.csv") if row["decision"] == "auto"]
    assert "unlike the rows" not in said and len(routed) > 200
    assert np.mean([row["predicted_label"] == truth[row["text"]] for row in routed]) >= 0.9


def test_one_threshold_holds_for_a_file_that_only_ends_unlike(frozen, tmp_path, monkeypatch):
    seams.change(monkeypatch, "rows of a chunk", 100)
    usual = predict_file(frozen, {"text": USUAL}, tmp_path / "usual.csv", verbose=False)
    mixed = predict_file(frozen, {"text": USUAL + strange(200)}, tmp_path / "mixed.xlsx", verbose=False)
    assert usual["auto"] > 150 and mixed == {"auto": 0, "review": 400, "blank": 0}


def test_copies_of_odd_texts_do_not_make_a_file_unlike(frozen, monkeypatch):
    seams.change(monkeypatch, "rows of a chunk", 20)
    found = Predictor.from_pretrained(frozen)(USUAL + strange(5) * 80)
    assert sum(row["decision"] == "auto" for row in found) > 150


@pytest.mark.parametrize("traffic", ["unlike", "usual", "unseen"])
def test_train_promises_only_what_holds_for_its_unlabelled_rows(encoder, tmp_path, command, traffic):
    texts = {"unlike": USUAL[:100] + strange(100), "usual": USUAL}.get(traffic)
    flags = ["--unlabelled", as_file(tmp_path / "inbox.csv", texts)] if texts else []
    data = tiny.write_csv(tmp_path / "rows.csv", tiny.tickets(300))
    said = command("train", data, "-o", tmp_path / "m", "--encoder", encoder, "--epochs", 0, *flags).out
    assert ("put it to use" in said, "assume" in said) == (traffic == "usual", traffic == "unseen")
    assert ("--random --rows 150" in said) == (traffic == "unlike")
    for target in (None, 0.9):
        predictor = Predictor.from_pretrained(tmp_path / "m", target_precision=target)
        assert bool(predictor.routing.get("unlike_share")) == (traffic == "unlike")
        assert target or (predictor.routing["threshold"] is None) == (traffic == "unlike")


def test_evaluate_counts_a_routed_row_that_fits_no_label_as_a_mistake(frozen, open_set):
    rows = tiny.tickets(90, seed=5)
    rows = [row | {"label": "something else"} if row["label"] == "login" else row for row in rows]
    results = evaluate(frozen, rows, verbose=False)
    assert results["other_rows"]["share"] == pytest.approx(1 / 3)
    assert 20 < results["other_rows"]["routed"] <= results["routing"]["wrong"]
    far = [{"text": text, "label": "something else"} for text in strange(30)]
    assert evaluate(open_set, rows[::3] + far, verbose=False)["other_rows"]["found"] >= 27


def test_the_server_falls_back_while_its_recent_texts_are_unlike(frozen):
    def routed(texts):
        return sum(row["decision"] == "auto" for row in server.post("/classify", texts=texts)[1])

    with serving(Predictor.from_pretrained(frozen)) as server:
        assert routed(USUAL[:100]) > 75 and server.metric("unlike_share") == 0
        routed(strange(150))
        assert routed(USUAL[100:120]) == 0 and server.metric("unlike_share") > 0.3
        fresh = [row["text"] for row in tiny.tickets(400, seed=6)]
        routed(fresh[:200])
        assert routed(fresh[200:]) > 150


@pytest.mark.parametrize("model", ["frozen", "open_set"])
def test_a_summary_keeps_texts_that_fit_no_label_out_of_the_labels(request, model, tmp_path):
    generator = random.Random(0)
    scattered = [
        " ".join(generator.choices(tiny.CHARACTERS + "?!好坏.,", k=generator.randint(1, 12))) for _ in range(150)
    ]
    texts = [row["text"] for row in tiny.tickets(450, seed=5)] + scattered
    found = summarise(request.getfixturevalue(model), {"text": texts}, tmp_path, verbose=False)
    shares = {label: figures["share"] for label, figures in found["shares"].items()}
    apart = shares.get(NONE, 0) + sum(topic["share"] for topic in found["new_topics"])
    assert apart == pytest.approx(0.25, abs=0.06)
    assert [shares[label] for label in tiny.TOPICS] == pytest.approx([0.25] * 3, abs=0.05)


def test_a_model_that_lacks_a_label_does_not_beat_one_that_has_it(open_set, encoder):
    rows = [row | {"label": row["label"].replace(NONE, "numbers")} for row in real_rows(400, 1, word="")]
    newer = TextClassifier(encoder=encoder, epochs=0).fit(rows[:200]).predictor_
    assert evaluate(open_set, rows[200:], against=newer, verbose=False)["against"]["verdict"] == "worse"


def test_the_pages_answer_joins_an_other_of_another_name(encoder):
    fitted = TextClassifier(encoder=encoder, epochs=0, other="unknown").fit(real_rows(54, 1))
    assert fitted.classes_.tolist() == [*tiny.TOPICS, "unknown"] and fitted.results_["label_counts"]["unknown"] == 27


def test_a_static_export_keeps_the_threshold_of_real_traffic(frozen, tmp_path):
    model = shutil.copytree(frozen, tmp_path / "model")
    rows = [row | {"label": NONE} if at % 5 < 2 else row for at, row in enumerate(tiny.tickets(160, seed=7))]
    assert calibrate(model, rows, verbose=False)["routing"]["threshold"] is None
    assert export(model, tmp_path / "static", static=True, verbose=False)["routing"]["threshold"] is None


@pytest.mark.slow
def test_an_export_allows_for_unlike_rows_as_its_original_does(encoder, tmp_path):
    rows, options = tiny.tickets(400), {"encoder": encoder, "epochs": 0, "verbose": False}
    train(rows[:150], tmp_path / "m", validation=rows[150:], unlabelled=USUAL[:100] + strange(100), **options)
    routing = export(tmp_path / "m", tmp_path / "int8", int8=True, verbose=False)["routing"]
    assert routing["unlike_share"] > 0.1 and routing["threshold"] is None


def filled_sheet(model, rows, path, blank=None):
    """A sheet of 150 random rows, with their true labels but for the label `blank`."""
    review(model, {"text": [row["text"] for row in rows]}, path, rows=150, random=True, verbose=False)
    truth = {row["text"]: "" if row["label"] == blank else row["label"] for row in rows}
    lines = [row | {"corrected_label": row["review_order"] and truth[row["text"]]} for row in lines_of(path)]
    return tiny.write_csv(path, lines)


def test_random_rows_that_were_left_blank_certify_nothing(frozen, tmp_path):
    model = shutil.copytree(frozen, tmp_path / "model")
    sheet = filled_sheet(model, real_rows(400, 3), tmp_path / "checked.csv", blank=NONE)
    with pytest.raises(BertBlendError, match="of the random rows .* have no label"):
        calibrate(model, sheet, target_precision=0.9, verbose=False)
    assert any("no fair sample" in caution for caution in evaluate(model, sheet, verbose=False)["cautions"])


def test_training_on_the_checked_sheet_sets_the_threshold_on_its_random_rows(frozen, encoder, tmp_path):
    generator = random.Random(0)
    rows = [
        row | {"text": f"{row['text']} {' '.join(generator.choices(tiny.CHARACTERS, k=8))}"}
        for row in tiny.tickets(600, seed=5)
    ]
    files = [
        tiny.write_csv(tmp_path / "old.csv", tiny.tickets(400)),
        filled_sheet(frozen, rows, tmp_path / "checked.csv"),
    ]
    results = train(files, tmp_path / "next", encoder=encoder, epochs=0, target_precision=0.9, verbose=False)
    assert results["rows"]["test"] == 150 and results["traffic"]["unlike_share"] == 0
    found = Predictor.from_pretrained(tmp_path / "next")([row["text"] for row in rows])
    is_right = [
        answer["label"] == row["label"] for answer, row in zip(found, rows, strict=True) if answer["decision"] == "auto"
    ]
    assert len(is_right) > 150 and np.mean(is_right) >= 0.9


def test_rows_too_few_to_certify_apart_from_the_tuning_ones_give_an_estimate():
    evidence = {"confidence": list(np.linspace(0.6, 0.9, 74)), "correct": [1] * 74, "tuning_rows": 22}
    routing = routing_for(evidence, 0.95)
    assert routing["threshold"] < 0.6 and routing["estimated"] and not routing["certified"]


def test_a_static_export_knows_from_random_rows_how_few_texts_fit_no_label(encoder, tmp_path):
    # They are worded like the others, so only their share can say how often to give that answer.
    rows = tiny.tickets(300)
    rows = [row | {"label": NONE} for row in rows[:8]] + rows[8:]
    marked = [{"text": row["text"], "corrected_label": row["label"], "review_reason": RANDOM} for row in rows]
    train(tiny.write_csv(tmp_path / "sheet.csv", marked), tmp_path / "model", encoder=encoder, epochs=0, verbose=False)
    export(tmp_path / "model", tmp_path / "static", static=True, verbose=False)
    for folder in ("model", "static"):
        assert share(Predictor.from_pretrained(tmp_path / folder)(USUAL)) <= 0.03, folder
