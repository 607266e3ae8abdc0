import json

import pytest

from hf_bert_blend import Predictor, train

from ..tiny import ROOT, python, tickets, two_processes, write_csv

pytestmark = pytest.mark.slow

SCRIPTS = ROOT / "scripts"


def test_the_trainer_example(encoder, tmp_path):
    rows = tickets(120)
    learn, check = write_csv(tmp_path / "a.csv", rows[:90]), write_csv(tmp_path / "b.csv", rows[90:])
    files = ["--train_file", learn, "--validation_file", check, "--test_file", check, "--output_dir", tmp_path / "m"]
    python(
        SCRIPTS / "run_classification.py",
        "--model_name_or_path",
        encoder,
        *files,
        "--do_train",
        "--do_eval",
        "--do_predict",
    )
    assert json.loads((tmp_path / "m" / "eval_results.json").read_text())["eval_accuracy"] > 0.8
    assert len((tmp_path / "m" / "predict_results.txt").read_text().splitlines()) == 31
    assert Predictor.from_pretrained(tmp_path / "m")("refund the invoice")[0]["label"] == "billing"


def test_the_accelerate_example_in_two_processes(encoder, tmp_path):
    rows = tickets(120)
    files = write_csv(tmp_path / "a.csv", rows[:90]), write_csv(tmp_path / "b.csv", rows[90:])
    options = ["--model_name_or_path", encoder, "--output_dir", tmp_path / "m", "--gradient_accumulation_steps", 2]
    results = json.loads(two_processes(SCRIPTS / "accelerate_loop.py", *files, *options).splitlines()[-1])
    assert results["processes"] == 2 and results["accuracy"] > 0.8
    assert Predictor.from_pretrained(tmp_path / "m")("refund the invoice")[0]["label"] == "billing"


def test_the_articles_experiment(encoder, tmp_path):
    options = ["--encoder", encoder, "--settings", "article", "--epochs", 2, "--output", tmp_path]
    printed = python(SCRIPTS / "article.py", *options)
    assert "pooler: 我不喜欢打篮球 -> " in printed and "article_cnn: " in printed
    assert (tmp_path / "loss_article.png").stat().st_size > 1000


def test_the_sample_with_the_real_default_encoder(tmp_path):
    results = train(SCRIPTS / "samples" / "support_messages.csv", tmp_path / "m", effort="quick", epochs=0)
    assert results["encoder"] == "sentence-transformers/all-MiniLM-L6-v2"
    assert results["metrics"]["accuracy"] > 0.7
    assert Predictor.from_pretrained(tmp_path / "m")("my package never came")[0]["label"] == "delivery"
