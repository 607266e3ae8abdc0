import json
import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from hf_bert_blend import BertBlendError, FitSettings, Predictor, evaluate, fit, read_dataset, train
from hf_bert_blend.auto import feature_cache as cache
from hf_bert_blend.auto.probe_data import ProbeData
from hf_bert_blend.io.unlabelled import sample_unlabelled
from hf_bert_blend.training.objectives import SingleLabel
from hf_bert_blend.training.stacking import Member, WeightPrior, fit_weights
from hf_bert_blend.training.targets import Targets

from .. import seams
from ..tiny import (
    FEW,
    RANDOM_EMBEDDINGS,
    TOPICS,
    WORDS,
    press_ctrl_c_at,
    priced_pairs,
    save_encoder,
    slow,
    tagged_tickets,
    tickets,
    write_csv,
)

UNSEEN = tickets(300, seed=9)
TEXTS = [row["text"] for row in tickets(300, seed=5)]
LAYER = "encoder.layer.0.output.dense.weight"


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    """`blind` has one vector for all words, and `wide` has the room to tell them apart."""
    root = tmp_path_factory.mktemp("shelf")
    found = {"small": save_encoder(root / "small", layers=1, hidden_size=4), "blind": save_encoder(root / "blind")}
    found["wide"] = save_encoder(root / "wide", "mpnet", layers=2, hidden_size=64)
    weights = load_file(root / "blind" / "model.safetensors")
    weights["embeddings.word_embeddings.weight"].zero_()
    save_file(weights, root / "blind" / "model.safetensors")
    return found


@pytest.fixture(autouse=True)
def on_offer(shelf, monkeypatch, tmp_path):
    seams.offer(monkeypatch, *shelf.values())
    monkeypatch.setenv("BERT_BLEND_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def texts_read(tmp_path):
    """Gives how many texts have been read so far, since each is written to the cache."""

    def count():
        with closing(sqlite3.connect(tmp_path / "cache" / "features.sqlite")) as database:
            return database.execute("SELECT max(rowid) FROM features").fetchone()[0]

    return count


def accuracy(fitted):
    return evaluate(fitted.predictor(), UNSEEN, verbose=False)["metrics"]["accuracy"]


def test_the_best_candidate_is_shipped_frozen_and_the_losers_read_only_a_few_rows(shelf, command, tmp_path):
    outcome = command("train", write_csv(tmp_path / "a.csv", tickets(600)), "-o", tmp_path / "m", "--json")
    results = json.loads(outcome.out)
    assert [(found["outcome"], found["rows"]) for found in results["candidates"]] == [
        ("dropped", 300),
        ("dropped", 300),
        ("shipped", 600),
    ]
    shipped, original = (load_file(f"{folder}/model.safetensors") for folder in (tmp_path / "m", shelf["wide"]))
    assert torch.equal(shipped[f"model.encoder.{LAYER}"], original[LAYER]) and results["metrics"]["accuracy"] > 0.9
    assert "Texts/s" in outcome.err and "Encoders tried" in (tmp_path / "m" / "report" / "index.html").read_text()
    assert shelf["wide"] not in outcome.out


def test_a_frozen_encoder_that_errs_often_is_fine_tuned():
    assert fit(tickets(150, noise=0.5)).results()["settings"]["steps"] > 0


def test_a_candidate_that_is_damaged_or_too_large_is_skipped_with_a_line(
    shelf, monkeypatch, free_memory, tmp_path, capsys
):
    damaged = shutil.copytree(shelf["small"], tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"half")
    seams.offer(monkeypatch, damaged, "some/giant", *shelf.values(), megabytes={"some/giant": 9000})
    free_memory(4000)
    outcomes = [found["outcome"] for found in train(tickets(FEW), tmp_path / "m")["candidates"]]
    assert outcomes[:2] == ["skipped"] * 2 and "shipped" in outcomes
    assert "Skipping some/giant: it needs 22,500 MB" in capsys.readouterr().err
    seams.offer(monkeypatch, damaged, "some/giant", megabytes={"some/giant": 9000})
    with pytest.raises(BertBlendError, match="No encoder"):
        fit(tickets(60))


@pytest.mark.parametrize("choice", ["quick", "named"])
def test_no_other_encoder_is_loaded_unasked(shelf, texts_read, choice):
    options = {"effort": "quick"} if choice == "quick" else {"encoder": shelf["small"]}
    fitted = fit(tickets(30), FitSettings(epochs=0, **options), unlabelled=TEXTS)
    assert fitted.model.config.hidden_size == 4 and texts_read() == 30 + len(TOPICS)
    assert "--teacher auto" in fitted.cautions[0].text


def test_features_are_computed_once_and_follow_the_weights_not_the_name(shelf, texts_read, tmp_path):
    settings = FitSettings(encoder=shutil.copytree(shelf["wide"], tmp_path / "e"), teacher=tmp_path / "e", epochs=0)
    first = fit(tickets(60), settings, unlabelled=TEXTS).predictor()(TEXTS[:5])
    at_first = texts_read()
    assert fit(tickets(60), settings, unlabelled=TEXTS).predictor()(TEXTS[:5]) == first and texts_read() == at_first
    fit(tickets(63), settings, unlabelled=TEXTS)
    assert texts_read() == at_first + 3
    save_encoder(tmp_path / "e", "mpnet", layers=2, hidden_size=64, initializer_range=0.03)
    fit(tickets(63), settings, unlabelled=TEXTS)
    assert texts_read() > at_first + 300


def test_the_cache_is_bounded_and_a_damaged_one_costs_only_time(tmp_path, monkeypatch):
    seams.change(monkeypatch, "bytes of the feature cache", 100_000)
    for key in range(100):
        cache.remember({bytes([key]): bytes(10_000)})
    assert [place for place, _ in cache.recall([bytes([0]), bytes([99])])] == [1]
    assert (
        sqlite3.connect(tmp_path / "cache" / "features.sqlite").execute("SELECT count(*) FROM features").fetchone()[0]
        < 12
    )
    (tmp_path / "cache" / "features.sqlite").write_bytes(b"damaged" * 100)
    assert accuracy(fit(tickets(60))) > 0.8


def test_a_small_encoder_gains_from_its_teachers(shelf):
    options = {"encoder": shelf["small"], "learning_rate": 1e-2, "epochs": 4, **RANDOM_EMBEDDINGS}
    alone = fit(tickets(45), FitSettings(**options))
    taught = fit(
        tickets(45), FitSettings(teacher="auto", **options), unlabelled=[row["text"] for row in tickets(600, seed=5)]
    )
    assert taught.model.config.hidden_size == 4 and accuracy(taught) > accuracy(alone) + 0.1


@pytest.mark.parametrize("epochs", [0, slow(2)])
def test_rows_that_are_off_topic_or_in_other_proportions_do_no_harm(epochs):
    generator = random.Random(0)
    noise = [" ".join(generator.choices("0123456789", k=6)) for _ in range(300)]
    skewed = [row["text"] for row in tickets(900, seed=5) if row["label"] == "login"]

    def mean_accuracy(texts):
        draws = (tickets(45, noise=0.1, seed=seed) for seed in range(4))
        return np.mean([accuracy(fit(rows, FitSettings(epochs=epochs), unlabelled=texts)) for rows in draws])

    assert min(mean_accuracy(noise), mean_accuracy(skewed)) >= mean_accuracy([]) - 0.01


def test_thresholds_do_not_flatter_a_candidates_score_on_many_rare_labels():
    generator = np.random.default_rng(0)
    rows = [{"text": f"row {n}", "labels": [f"tag{tag}" for tag in generator.permutation(40)[:2]]} for n in range(3000)]
    data = ProbeData(read_dataset(rows), 0)
    logits = torch.from_numpy(3 * data.labels - 3.0 + 1.5 * generator.normal(size=data.labels.shape))
    answers = data.task.answers(logits.numpy())
    claimed, true = [], []
    for own in torch.arange(2000).split(100):
        claimed.append(data.score(own, logits[own]))
        thresholds = data.task.thresholds(answers.scores[2000:], data.labels[2000:])
        true.append(data.task.score(data.task.answers(logits[own].numpy(), thresholds).predicted, data.labels[own]))
    assert np.mean(claimed) == pytest.approx(np.mean(true), abs=0.01)


def test_a_teacher_that_knows_nothing_gets_no_weight():
    torch.manual_seed(0)
    targets = torch.eye(3)[torch.randint(3, (600,))]
    good, useless = 4 * targets + 2 * torch.randn(600, 3), 3 * torch.randn(600, 3)
    members = [Member(evidence, None, WeightPrior(0.5, 0.35)) for evidence in (good, useless)]
    weights, _ = fit_weights(members, Targets.of(targets), torch.zeros(3), SingleLabel())
    assert weights[0] > 0.7 and weights[1] < 0.15 * weights[0]


@pytest.mark.parametrize(
    ("rows", "metric", "floor"), [(tagged_tickets(400), "micro_f1", 0.8), (priced_pairs(400), "spearman", 0.7)]
)
@pytest.mark.parametrize("effort", ["normal", slow("best")])
def test_every_task_learns_from_rows_with_an_empty_label(rows, metric, floor, effort, tmp_path):
    emptied = [row | dict.fromkeys({"label", "labels"} & set(row)) for row in rows[40:340]]
    options = RANDOM_EMBEDDINGS if effort == "best" else {}
    results = train(rows[:40] + emptied, tmp_path / "m", test=rows[340:], effort=effort, verbose=False, **options)
    assert results["unlabelled"]["used"] > 200 and results["metrics"][metric] > floor
    assert evaluate(tmp_path / "m", rows[340:])["metrics"] == pytest.approx(results["metrics"], rel=1e-3)


def test_unlabelled_files_never_bring_in_a_test_or_validation_row(command, tmp_path):
    rows = tickets(400)
    data, test, validation = (
        write_csv(tmp_path / f"{n}.csv", part) for n, part in enumerate((rows[:60], rows[60:100], rows[100:140]))
    )
    (tmp_path / "lines.txt").write_text("\n".join(row["text"].upper() for row in rows[50:300]))
    more = write_csv(tmp_path / "more.csv", [{"text": row["text"]} for row in rows[300:]])
    files = ["--test", test, "--validation", validation, "--unlabelled", tmp_path / "lines.txt", "--unlabelled", more]
    counts = json.loads(command("train", data, "-o", tmp_path / "m", *files, "--json").out)["unlabelled"]
    assert (counts["given"], counts["excluded"], counts["used"]) == (350, 90, 260)
    assert Predictor.from_pretrained(tmp_path / "m").labels == list(TOPICS)


def test_the_sample_of_many_unlabelled_rows_is_bounded_and_steady():
    texts = [f"text {number}" for number in range(5000)]
    first, later = sample_unlabelled(texts * 2, set(), 100), sample_unlabelled(texts[250:][::-1], set(), 100)
    assert (len(set(first.texts)), first.given) == (100, 10_000) and len(set(first.texts) & set(later.texts)) > 85
    assert 2000 < np.mean([int(text.split()[1]) for text in first.texts]) < 3000


@pytest.mark.slow
def test_a_taught_run_resumes_only_under_the_plan_that_it_began_with(tmp_path, monkeypatch, free_memory):
    options = {"data": tickets(150, noise=0.5), "unlabelled": {"text": TEXTS}, "verbose": False}
    unbroken = train(output_dir=tmp_path / "whole", **options)
    press_ctrl_c_at(0, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train(output_dir=tmp_path / "m", **options)
    free_memory(3)
    with pytest.raises(BertBlendError, match="whether to fine-tune"):
        train(output_dir=tmp_path / "m", resume=True, **options)
    free_memory(4000)
    assert train(output_dir=tmp_path / "m", resume=True, **options)["teachers"] == unbroken["teachers"]
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "m")))


def test_features_read_in_bf16_give_the_same_answers(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_BLEND_CACHE", "off")
    settings = FitSettings(encoder=save_encoder(tmp_path / "e", "mpnet", layers=1, hidden_size=512), epochs=0)

    def logits(has_bf16):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16}, raising=False)
        return fit(tickets(120), settings).predictor().logits(TEXTS)

    exact, rounded = logits(False), logits(True)
    assert not np.array_equal(exact, rounded)
    assert (exact.argmax(1) == rounded.argmax(1)).mean() > 0.98


def test_an_encoder_that_is_level_with_the_leader_reads_every_row(shelf, monkeypatch, tmp_path):
    seams.offer(monkeypatch, shelf["wide"], shutil.copytree(shelf["wide"], tmp_path / "twin"), shelf["blind"])
    candidates = fit(tickets(600)).results()["candidates"]
    assert [found["rows"] for found in candidates] == [600, 600, 300]


@pytest.mark.parametrize(("labels", "outcome"), [(19, "shipped"), (20, "skipped")])
def test_a_masked_language_model_is_not_loaded_for_many_labels(shelf, monkeypatch, labels, outcome):
    seams.offer(monkeypatch, shelf["blind"], shelf["wide"], masked=shelf["wide"])
    rows = [
        {"text": f"{WORDS[at % labels]} {WORDS[at % labels]} {at // labels}", "label": f"l{at % labels}"}
        for at in range(80)
    ]
    assert fit(rows, FitSettings(epochs=0)).results()["candidates"][1]["outcome"] == outcome
