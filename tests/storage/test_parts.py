"""All that decides an answer travels with the weights, and parts of two models are never taken for one."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, BertTokenizer

from hf_bert_blend import (
    BertBlendError,
    BertBlendForSequenceClassification,
    Predictor,
    calibrate,
    train,
    upgrade,
)
from hf_bert_blend.report.uploading import files_to_push

from .. import tiny
from ..released import LATEST, RELEASES

TEXTS = [*(row["text"] for row in tiny.tickets(30, seed=8)), "1 2 3 x y z", "好 坏 ?"]


def answers(folder, **options):
    found = Predictor.from_pretrained(folder, **options)(TEXTS)
    return [(row["label"], round(row["score"], 4), row["decision"], row["novel"]) for row in found]


def saved_again(source, target, **options):
    AutoModelForSequenceClassification.from_pretrained(source, **options).save_pretrained(target)
    AutoTokenizer.from_pretrained(source).save_pretrained(target)
    return target


@pytest.fixture(scope="module")
def models(tmp_path_factory, encoder, trained, exported, frozen, frozen_int8, static):
    """Two that differ only in their heads, each with its exports, and one with other labels and another vocabulary."""
    root, other = tmp_path_factory.mktemp("parts"), trained("other", tiny.tickets(300, 1), epochs=0)
    folders = {"own": frozen, "own-static": static, "own-int8": frozen_int8, "other": other}
    folders |= {f"other-{form}": exported(other, form, **{form: True}) for form in ("static", "int8")}
    for name, folder in folders.items():
        shutil.copytree(folder, root / name)
    foreign = tiny.save_encoder(root / "encoder")
    words = tiny.VOCABULARY[:5] + tiny.VOCABULARY[:4:-1]
    BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(foreign)
    train(tiny.pleas(20), root / "foreign", encoder=foreign, epochs=0, verbose=False)
    return root


@pytest.fixture(scope="module")
def last_release(tmp_path_factory):
    shutil.unpack_archive(RELEASES[LATEST] / "models.tar.xz", root := tmp_path_factory.mktemp("last"), filter="data")
    return root / "frozen"


def test_saving_the_transformers_way_keeps_every_decision(models, last_release, tmp_path):
    for source in (models / "own", last_release):
        expected = answers(source)
        assert expected[-1][2:] == ("review", True) and "auto" in {row[2] for row in expected}
        copy = saved_again(source, tmp_path / source.name)
        assert answers(copy) == expected
        assert answers(copy, target_precision=0.8) == answers(source, target_precision=0.8)


@pytest.mark.slow
def test_so_does_saving_without_the_package(models, last_release, tmp_path):
    upgrade(upgraded := shutil.copytree(last_release, tmp_path / "upgraded"))
    for source, original in ((models / "own", models / "own"), (upgraded, last_release)):
        tiny.without_package(
            f"""from transformers import pipeline
pipeline("text-classification", {str(source)!r}, trust_remote_code=True).save_pretrained({str(tmp_path / "copy")!r})"""
        )
        assert answers(tmp_path / "copy") == answers(original)
    with pytest.raises(BertBlendError, match="results.json"):
        answers(tmp_path / "copy", target_precision=0.8)


@pytest.mark.parametrize(
    ("form", "source", "name"),
    [
        ("own", "other", "config.json"),
        ("own", "foreign", "config.json"),
        ("own", "other", "model.safetensors"),
        ("own", "foreign", "model.safetensors"),
        ("own", "foreign", "tokenizer.json"),
        ("own-int8", "other-int8", "config.json"),
        ("own-int8", "other-int8", "model.onnx"),
        ("own-int8", "other-int8", "novelty.npz"),
        ("own-int8", "foreign", "tokenizer.json"),
        ("own-static", "other-static", "static_table.npz"),
        ("own-int8", None, "novelty.npz"),
    ],
)
def test_a_part_that_is_missing_or_is_another_models_is_named(models, tmp_path, command, form, source, name):
    folder = shutil.copytree(models / form, tmp_path / "mixed")
    (folder / name).unlink()
    if source:
        shutil.copy(models / source / name, folder)
    done = command("predict", folder, "refund")
    assert done.status == 2 and name in done.err
    with pytest.raises(BertBlendError, match=name):
        Predictor.from_pretrained(folder)


def test_a_released_folder_that_lost_its_novelty_routes_nothing(last_release, tmp_path):
    folder = shutil.copytree(last_release, tmp_path / "copy")
    (folder / "novelty.npz").unlink()
    with pytest.raises(BertBlendError, match="novelty.npz is missing"):
        answers(folder)
    (folder / "results.json").unlink()  # as that release's save_pretrained left it
    assert answers(folder) == [(*row[:2], "review", False) for row in answers(last_release)]


def test_what_a_user_may_do_to_a_folder_still_works(models, tmp_path):
    config = shutil.copytree(models / "own", tmp_path / "edited") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text())).replace('"billing"', '"money"'))
    assert answers(config.parent)[0][:1] == ("money",)
    assert answers(saved_again(models / "own", tmp_path / "half", dtype=torch.bfloat16))[0][0] == "billing"
    calibrate(
        static := shutil.copytree(models / "own-static", tmp_path / "static"), tiny.tickets(200, seed=6), verbose=False
    )
    assert answers(static)[0][0] == "billing"


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("steps", [False, True])
def test_the_calibration_goes_only_when_the_weights_change(models, tokenizer, tmp_path, is_training, steps):
    model = BertBlendForSequenceClassification.from_pretrained(models / "own").train(is_training)
    for _ in range(2):
        model(**tokenizer("refund", return_tensors="pt"), labels=torch.tensor([1])).loss.backward()
    if steps:
        torch.optim.AdamW(model.parameters(), fused=True).step()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert (answers(tmp_path) == answers(models / "own")) != steps
    assert (model.config.routing is None, model.config.temperature == 1) == (steps, steps)


@pytest.mark.parametrize("change", ["adapter", "state_dict", "half"])
def test_weights_that_change_with_no_training_here_lose_it_too(models, tokenizer, tmp_path, change):
    model = BertBlendForSequenceClassification.from_pretrained(models / "own")
    if change == "adapter":
        model = get_peft_model(model, LoraConfig(init_lora_weights=False)).merge_and_unload()
    elif change == "state_dict":
        model.load_state_dict(BertBlendForSequenceClassification.from_pretrained(models / "other").state_dict())
    else:
        model.train()(**tokenizer("refund", return_tensors="pt"), labels=torch.tensor([1])).loss.backward()
        model.eval().bfloat16()
    model.save_pretrained(tmp_path)
    assert bool(json.loads((tmp_path / "config.json").read_text())["routing"]) == (change == "half")


@pytest.mark.parametrize("name", ["router", "pricer"])
@pytest.mark.parametrize("has_package", [True, False])
def test_scores_from_before_further_training_are_neither_shown_nor_pushed(name, has_package, request, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(name), tmp_path / "m")
    assert "likely" in files_to_push(folder, "me/m")["README.md"].decode()
    model = BertBlendForSequenceClassification.from_pretrained(folder)
    model.classifier.weight.data *= 2
    if has_package:
        (folder / "README.md").write_text((folder / "README.md").read_text() + "\nAsk Support first.\n")
        model.save_pretrained(folder)
        card = (folder / "README.md").read_text()
        assert "likely" not in card and "Ask Support first." in card
        assert not (folder / "results.json").exists() and not (folder / "report" / "index.html").exists()
    else:  # the saved code writes only the weights and the config
        model.save_pretrained(tmp_path / "new")
        for part in ("config.json", "model.safetensors"):
            shutil.copy(tmp_path / "new" / part, folder)
    files = files_to_push(folder, "me/m")
    assert not Predictor.from_pretrained(folder).results()
    assert not json.loads(files.get("results.json", "{}")).get("metrics")
    assert "likely" not in files["README.md"].decode()


@pytest.mark.parametrize("content", ["[0.9]", "epoch 1: 0.9", '{"accuracy": 0.9}'])
def test_saving_leaves_a_scripts_own_results_alone(router, tmp_path, content):
    (tmp_path / "results.json").write_text(content)
    BertBlendForSequenceClassification.from_encoder_pretrained(router).save_pretrained(tmp_path)
    assert (tmp_path / "results.json").read_text() == content


def test_a_folder_with_no_classifier_gives_no_answer(models, tokenizer, tmp_path, command):
    AutoModel.from_pretrained(models / "own").save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert "has no classifier" in command("predict", tmp_path, "refund").err


def test_an_upgrade_takes_rows_out_of_the_results(last_release, tmp_path):
    path = shutil.copytree(last_release, tmp_path / "m") / "results.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"cautions": ["Olga"], "caution_kinds": ["doubtful_labels"]})
    )
    upgrade(path.parent)
    assert "Olga" not in path.read_text() and Predictor.from_pretrained(path.parent).results()["cautions"] == ["Olga"]
