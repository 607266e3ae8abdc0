import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from hf_bert_blend import BertBlendError, Predictor, evaluate, train
from hf_bert_blend.auto.candidates import language_of

from ..tiny import FEW, priced_pairs, python, tagged_tickets, tickets, write_csv


@pytest.fixture
def run(encoder, tmp_path):
    def trained(rows, name="m", **options):
        return train(rows, tmp_path / name, **{"encoder": encoder, "epochs": 1} | options)

    return trained


@pytest.mark.slow
def test_the_command_says_what_it_does_and_nothing_else(encoder, tmp_path):
    data = write_csv(tmp_path / "a.csv", tickets(120))
    arguments = [sys.executable, "-m", "hf_bert_blend", "train", data, "-o", tmp_path / "m", "--encoder", encoder]
    done = subprocess.run([*arguments, "--epochs", "4"], capture_output=True, text=True, check=True)
    assert all(words in done.stderr for words in ("Read 120 labelled rows", "120 to train", "Encoder:", " left"))
    assert all(words in done.stdout for words in ("Accuracy", "To do next", "bert-blend predict"))
    assert not any(noise in (done.stdout + done.stderr).lower() for noise in ("warning", "load report", "{'"))
    files = {path.name for path in (tmp_path / "m").rglob("*")}
    assert {"config.json", "model.safetensors", "README.md", "results.json", "index.html", "loss_curve.svg"} <= files
    assert not any(name.endswith((".bin", ".pt", ".pkl")) or name == "checkpoints" for name in files)


def test_help_imports_no_torch():
    assert "train" in python("-c", "import sys; sys.modules['torch'] = None; import hf_bert_blend.__main__", "--help")


def test_six_rows_train_with_no_score(run, tmp_path):
    assert run(tickets(6))["metrics"] == {}
    assert Predictor.from_pretrained(tmp_path / "m")(tickets(6)[1]["text"])[0]["label"] == "delivery"


def test_the_same_seed_gives_the_same_model(run, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(tickets(FEW), name, seed=seed)
    first, second, third = (load_file(tmp_path / name / "model.safetensors") for name in "abc")
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert not torch.equal(first["classifier.weight"], third["classifier.weight"])


def test_long_texts_are_cut_and_counted(run):
    rows = [{**row, "text": "please " * 1200 * (index % 2) + row["text"]} for index, row in enumerate(tickets(20))]
    results = run(rows)
    assert (results["max_length"], results["cut_share"]) == (8 * 64 + 2, 0.5)


def test_a_label_only_in_the_test_rows_is_named_first_and_scored_wrong(run, capsys):
    results = run(tickets(FEW), test=[{"text": "what is this", "label": "other"}, *tickets(3, seed=8)])
    printed = capsys.readouterr().err
    assert printed.index("'other'") < printed.index("Training")
    assert results["per_label"][0]["label"] == "other" and results["metrics"]["accuracy"] <= 0.75


def test_labels_that_cannot_be_scored_are_named(run):
    results = run([*tickets(90), {"text": "just the one", "label": "rare"}], epochs=0, test=tickets(30, 1))
    assert any("cannot be scored: 'rare'" in caution for caution in results["cautions"])


def test_text_that_the_encoder_cannot_read(run, tmp_path):
    with pytest.raises(BertBlendError, match="bert-base-chinese"):
        run([{"text": f"我的快递还没有到{index}", "label": index % 2} for index in range(8)])
    assert not (tmp_path / "m").exists()
    results = run([{**row, "text": row["text"] + " 我"} for row in tickets(9)])
    assert any("unknown to the encoder" in caution for caution in results["cautions"])


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("where is my card", "en"),
        ("refund late order", "en"),
        ("我的 iPhone 还没有到", "zh"),
        ("ich habe mein Passwort vergessen", "unsure"),
        ("荷物がまだ届きません", "multilingual"),
        ("где моя карта", "multilingual"),
    ],
)
def test_the_language(text, language):
    assert language_of([text]) == language


def test_a_collapsed_model_is_pointed_out(run):
    results = run(tickets(60), head="pooler", learning_rate=0.5)
    assert any("same answer" in caution and "--learning-rate" in caution for caution in results["cautions"])


def test_the_other_tasks_through_reload_and_evaluate(tagger, pricer):
    assert evaluate(tagger, tagged_tickets(450)[400:])["metrics"]["micro_f1"] > 0.8
    assert len(set(json.loads((tagger / "config.json").read_text())["label_thresholds"])) > 1
    assert set(Predictor.from_pretrained(tagger)("invoice refund my parcel courier")[0]["labels"]) == {
        "billing",
        "delivery",
    }
    scores = evaluate(pricer, priced_pairs(250)[200:])
    assert scores["metrics"]["mae"] < scores["yardsticks"]["commonest"]["metrics"]["mae"] / 2


def test_carrying_on_from_our_own_folder_with_a_new_label(run, router, tmp_path):
    earlier = tickets(900, noise=0.02)[:300]
    fresh = [{"text": f"hello thanks {index}", "label": "greeting"} for index in range(60)]
    results = run(earlier + fresh, encoder=router, epochs=0)
    assert [row["label"] for row in results["per_label"]] == ["greeting"]  # rows trained on before are never test rows
    key = "model.encoder.encoder.layer.0.output.dense.weight"
    assert torch.equal(*(load_file(folder / "model.safetensors")[key] for folder in (router, tmp_path / "m")))
    assert [
        row["label"] for row in Predictor.from_pretrained(tmp_path / "m")(["hello thanks 7", "refund invoice"])
    ] == ["greeting", "billing"]


def test_class_weights(run, tmp_path):
    run(tickets(9) + tickets(36)[9::3], class_weights="balanced")
    assert json.loads((tmp_path / "m" / "config.json").read_text())["class_weights"] == pytest.approx([0.5, 2, 2])


def test_auto_depth_takes_the_shortest_that_is_good_enough(run, tmp_path):
    results = run(tickets(300), max_layers="auto")
    full, *_, chosen = results["depths_tried"]
    assert results["layers"] == chosen["layers"] < 3 and chosen["macro_f1"] >= full["macro_f1"] - 0.015
    assert not any("layer.2." in key for key in load_file(tmp_path / "m" / "model.safetensors"))


def test_evaluate_counts_trained_rows_and_says_when_keywords_win(router, command, tmp_path):
    data = write_csv(tmp_path / "a.csv", tickets(30, noise=0.02))
    results = json.loads(command("evaluate", router, data, "--json", "-o", tmp_path / "out").out)
    assert any("30 of the 30 test rows" in caution for caution in results["cautions"])
    assert set(results["yardsticks"]) == {"commonest", "keywords"} and (tmp_path / "out/report/index.html").exists()
    worse = Predictor.from_pretrained(router)
    worse.backend.model.classifier.weight.data.zero_()
    assert any("keyword model wins" in caution for caution in evaluate(worse, data)["cautions"])


@pytest.mark.parametrize(
    "options",
    [
        ["--head", "cnn"],
        ["--epochs", "-1"],
        ["--head", "pooler", "--epochs", "0"],
        ["--max-layers", "few"],
        ["--task", "x"],
        ["--target-precision", "95"],
        ["--label", "nope"],
    ],
)
def test_a_mistake_gives_status_2_and_leaves_nothing(command, tmp_path, options):
    outcome = command("train", write_csv(tmp_path / "a.csv", tickets(9)), "-o", tmp_path / "m", *options)
    assert (outcome.status, outcome.out) == (2, "") and outcome.err.startswith("Error: ")
    assert not (tmp_path / "m").exists()


def test_inspect(command, tmp_path):
    rows = tickets(6)
    found = json.loads(command("inspect", write_csv(tmp_path / "a.csv", rows + rows[:1]), "--json").out)
    assert (found["rows"], found["labels"], found["examples"]) == (
        7,
        {"billing": 3, "delivery": 2, "login": 2},
        rows[:3],
    )
    data = write_csv(tmp_path / "b.csv", [{"text": row["text"], "a": row["label"], "b": row["label"]} for row in rows])
    assert f"bert-blend inspect {data} --label a" in command("inspect", data).err


def test_the_test_file_may_be_laid_out_differently(run, tmp_path):
    frame = pd.DataFrame(tickets(70)).assign(note="see above")
    frame[:60].to_excel(tmp_path / "train.xlsx", sheet_name="Labelled", index=False)
    frame[60:][["note", "label", "text"]].to_excel(tmp_path / "test.xlsx", index=False)
    results = run(tmp_path / "train.xlsx", test=tmp_path / "test.xlsx", sheet="Labelled", text=1, label=2, epochs=0)
    assert results["metrics"]["accuracy"] >= 0.8


def test_a_mistyped_encoder_costs_nothing(run, tmp_path):
    (tmp_path / "m" / "checkpoints" / "checkpoint-1").mkdir(parents=True)
    (tmp_path / "m" / "checkpoints" / "run.json").write_text("{}")
    for encoder in (tmp_path / "nowhere", tmp_path / "m" / "checkpoints"):
        with pytest.raises(BertBlendError, match="Cannot load the encoder"):
            run(tickets(30), encoder=encoder, overwrite=True)
    assert (tmp_path / "m" / "checkpoints" / "checkpoint-1").exists()


def test_evaluate_takes_renamed_labels_and_another_target(router, tmp_path):
    config = shutil.copytree(router, tmp_path / "m") / "config.json"
    config.write_text(config.read_text().replace('"billing"', '"money"'))
    rows = [{**row, "label": row["label"].replace("billing", "money")} for row in tickets(30, seed=4)]
    results = evaluate(Predictor.from_pretrained(tmp_path / "m"), rows, target_precision=0.8)
    assert results["metrics"]["accuracy"] > 0.9 and results["routing"]["target_precision"] == 0.8


@pytest.mark.parametrize("head", ["pooler", "text_cnn"])
def test_another_head_is_held_against_the_frozen_model_where_other_rows_do_all_the_judging(run, head):
    results = run(tickets(60), head=head, validation=tickets(150, seed=1), test=tickets(30, seed=2))
    assert results["head"] == head and results["fine_tuning"]["without_it"] > 0.7
