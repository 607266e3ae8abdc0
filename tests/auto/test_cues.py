"""Where one word gives a label away, a few rows are enough to find it, and every form of the model looks for it."""

import json
import random

import numpy as np
import pytest
import torch
from transformers import AutoModel

from hf_bert_blend import (
    BertBlendConfig,
    BertBlendForSequenceClassification,
    FitSettings,
    Predictor,
    Recipe,
    TextClassifier,
    export,
    fit,
    warm_start,
)

from .. import seams, tiny

UNSEEN = tiny.pleas(200, seed=1)
TEXTS = [row["text"] for row in UNSEEN]


def accuracy(predictor):
    return np.mean([found["label"] == row["label"] for found, row in zip(predictor(TEXTS), UNSEEN, strict=True)])


def frozen_fit(rows, encoder, **recipe):
    return fit(rows, FitSettings(encoder=encoder, epochs=0, recipe=Recipe(**recipe)))


@pytest.mark.parametrize("kind", ["bert", "modernbert", "distilbert"])
def test_a_few_rows_find_the_word(kind, tmp_path):
    encoder = tiny.save_encoder(tmp_path, kind)
    with_cues, without = (accuracy(frozen_fit(tiny.pleas(40), encoder, cues=count).predictor()) for count in (16, 0))
    assert with_cues > 0.8 and without < with_cues - 0.2


def test_a_real_encoder_finds_a_wish_and_names_it(capsys):
    things = ["the lamp", "this kettle", "my order", "the cable", "that desk", "the manual", "our printer", "the box"]
    traits = ["cheap", "quiet", "heavy", "blue", "sturdy", "small", "bright", "late"]
    endings = ["for the office", "and it came on Monday", "as the shop said", "like the last one", "in my kitchen"]
    generator = random.Random(0)

    def sentence(verb=None):
        thing, trait, ending = (generator.choice(words) for words in (things, traits, endings))
        return f"I {verb or generator.choice(['think', 'see', 'know', 'heard'])} {thing} was {trait} {ending}."

    def row(is_wish):
        sentences = [sentence("wish" if is_wish else None), *(sentence() for _ in range(generator.randint(1, 4)))]
        return {"text": " ".join(generator.sample(sentences, len(sentences))), "label": "ab"[is_wish]}

    classifier = TextClassifier(encoder="sentence-transformers/all-MiniLM-L6-v2", epochs=0, verbose=True)
    classifier.fit([row(at % 2) for at in range(16)])
    unseen = [row(at % 2) for at in range(60)]
    assert classifier.score([row["text"] for row in unseen], [row["label"] for row in unseen]) > 0.95
    assert "such as 'wish'" in "".join(capsys.readouterr())


@pytest.mark.slow
def test_coin_flips_seldom_get_cues(encoder):
    def has_cues(seed):
        generator = random.Random(seed)
        rows = [row | {"label": generator.choice("ab")} for row in tiny.pleas(60, seed)]
        return frozen_fit(rows, encoder).model.config.num_cues > 0

    assert sum(map(has_cues, range(10))) <= 3


def test_the_claimed_score_is_the_models_with_its_cues(cued):
    claimed = json.loads((cued / "results.json").read_text())["metrics"]["accuracy"]
    assert claimed > 0.9 and claimed == pytest.approx(accuracy(Predictor.from_pretrained(cued)), abs=0.05)


def test_the_default_keeps_its_cues_and_stays_frozen_with_unlabelled_rows_too(encoder, monkeypatch):
    seams.offer(monkeypatch, encoder)
    fitted = fit(tiny.pleas(60), unlabelled=[row["text"] for row in tiny.pleas(100, seed=2)])
    results = fitted.results()
    assert not results["settings"]["steps"] and results["unlabelled"]["used"] and accuracy(fitted.predictor()) > 0.9


@pytest.mark.parametrize(("rows", "epochs", "has_cues"), [(40, None, True), (40, 1, False), (14, None, False)])
def test_cues_take_the_place_of_fine_tuning_unless_it_is_asked_for_or_rows_are_too_few(encoder, rows, epochs, has_cues):
    fitted = fit(tiny.pleas(rows), FitSettings(encoder=encoder, epochs=epochs))
    assert (bool(fitted.results()["cues"]), bool(fitted.results()["settings"]["steps"])) == (has_cues, bool(epochs))


def test_machine_labels_do_not_cost_a_model_its_cues(encoder):
    classifier = TextClassifier(encoder=encoder, epochs=0).fit(tiny.pleas(60), machine_labels=tiny.pleas(25, seed=3))
    assert classifier.results_["cues"] and accuracy(classifier.predictor_) > 0.85


def test_the_card_says_what_the_weights_hold(cued, router):
    assert "16 cues" in (cued / "README.md").read_text() and "cues" not in (router / "README.md").read_text()
    assert "The model also has cues" in (cued / "report" / "index.html").read_text()


@pytest.mark.slow
def test_the_saved_code_gives_the_same_scores_in_a_padded_batch(cued):
    code = f"""
import json
from transformers import pipeline
print(json.dumps(pipeline("text-classification", {str(cued)!r}, trust_remote_code=True)({TEXTS[:8]}, batch_size=8)))"""
    found = json.loads(tiny.without_package(code).splitlines()[-1])
    predictor = Predictor.from_pretrained(cued)
    wanted = [predictor([text])[0] for text in TEXTS[:8]]
    assert found == [{"label": row["label"], "score": pytest.approx(row["score"], abs=1e-4)} for row in wanted]
    assert predictor.config["format_version"] >= 5


@pytest.mark.parametrize(
    "form", [tiny.slow({}), {"int8": True}, tiny.slow({"fastest": True}), {"static": True}], ids=str
)
def test_an_export_knows_the_word(cued, form, tmp_path):
    export(cued, tmp_path / "x", **form)
    exported = Predictor.from_pretrained(tmp_path / "x")
    assert accuracy(exported) > 0.85 and exported.config["format_version"] >= (4 if "static" in form else 5)


def test_the_static_form_says_that_its_estimate_lacks_the_cues(cued, command, tmp_path):
    assert "likely too low" in command("export", cued, "-o", tmp_path / "x", "--static").out


def test_the_cues_count_in_their_layers_share(cued, tokenizer):
    model = BertBlendForSequenceClassification.from_pretrained(cued)
    features = model.model(**tokenizer(TEXTS[:4], padding=True, return_tensors="pt")).pooler_output
    shares = model.layer_shares(features)
    torch.testing.assert_close(shares.sum(1) + model.classifier.bias, model.classifier(features), atol=1e-4, rtol=0)
    assert shares.abs().mean((0, 2)).argmax() == model.config.cue_layer - 1


def test_such_a_model_can_be_trained_further_or_given_a_new_head(cued, tokenizer):
    model = BertBlendForSequenceClassification.from_pretrained(cued)
    batch = {**tokenizer(TEXTS[:40], padding=True, return_tensors="pt"), "labels": torch.arange(40) % 2}
    model.train()(**batch).loss.backward()
    assert model.classifier.weight.grad[:, -16:].any()
    warm_start(model, [batch])
    assert not model.classifier.weight[:, -16:].any()
    for fresh in (model.with_lowest_layers(1), BertBlendForSequenceClassification.from_encoder_pretrained(cued)):
        assert fresh.config.num_cues == 0 and fresh(**batch).logits.isfinite().all()
    features = AutoModel.from_pretrained(cued, trust_remote_code=True)(input_ids=batch["input_ids"]).pooler_output
    assert features.shape[1] == model.classifier.in_features


def test_texts_that_are_read_in_windows_get_none(encoder):
    rows = [row | {"text": f"{row['text']} {'hello ' * 70}"} for row in tiny.pleas(20)]
    config = frozen_fit(rows, encoder).model.config
    assert config.max_windows > 1 and not config.num_cues


@pytest.mark.parametrize("fields", [{"cue_layer": None}, {"cue_layer": 13}, {"max_windows": 2}, {"head": "pooler"}])
def test_a_config_whose_cues_could_not_be_read_is_refused(fields):
    with pytest.raises(ValueError, match="cues"):
        BertBlendConfig(**tiny.CUES | fields)
