"""A program written against a release keeps working, and a model that it saved keeps opening."""

import json
import lzma
import shutil
import sys

import pytest
import torch

from hf_bert_blend import Labeller, Predictor, TextClassifier, calibrate, evaluate, train, upgrade

from ..files import lines_of
from ..tiny import HEADS, tickets, write_csv
from . import LATEST, RELEASES, record, record_project, surface

SURFACE = json.loads((RELEASES[LATEST] / "surface.json").read_text())
EXPECTED = {commit: json.loads((folder / "expected.json").read_text()) for commit, folder in RELEASES.items()}
FORMAT_1 = RELEASES["a5c387c"].parent / "format-1"


@pytest.fixture(scope="module")
def saved_by(tmp_path_factory):
    folders = {commit: tmp_path_factory.mktemp(commit) for commit in RELEASES}
    for commit, folder in folders.items():
        shutil.unpack_archive(RELEASES[commit] / "models.tar.xz", folder, filter="data")
    return folders


def lost_keys(earlier, today):
    return {name: lost for name, keys in earlier.items() if (lost := set(keys) - set(today[name]))}


def test_every_name_and_argument_is_still_there():
    today = surface.python_names()
    for name, arguments in SURFACE["python"].items():
        assert {key: today[name].get(key) for key in arguments} == arguments, name
        assert all(default != "required" for key, (_, default) in today[name].items() if key not in arguments), name


def test_every_command_and_flag_is_still_there():
    today = json.loads(json.dumps(surface.flags()))
    for name, command in SURFACE["flags"].items():
        assert today[name]["arguments"] == command["arguments"], name
        assert {flag: today[name]["options"].get(flag) for flag in command["options"]} == command["options"], name


@pytest.mark.slow
def test_every_json_key_is_still_printed(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["bert-blend"])
    assert lost_keys(SURFACE["json"], surface.json_keys(encoder, tmp_path)) == {}


def test_every_route_still_gives_its_keys(saved_by):
    assert lost_keys(SURFACE["routes"], surface.routes(saved_by[LATEST] / "blend")) == {}


def test_every_format_is_on_record(saved_by):
    configs = [json.loads(path.read_text()) for folder in saved_by.values() for path in folder.glob("*/config.json")]
    assert {config["format_version"] for config in configs} >= {1, 3, 4, 5}


@pytest.mark.parametrize("name", ["review.xlsx", "review.csv", "download.xlsx"])
def test_a_released_sheet_gives_the_labels_that_it_gave_and_trains(name, encoder, tmp_path):
    sheets = RELEASES[LATEST] / "sheets"
    expected = json.loads((sheets / "expected.json").read_text())[name]
    assert record.contents(sheets / name) == expected
    results = train(
        [write_csv(tmp_path / "old.csv", tickets(30)), sheets / name], tmp_path / "m", encoder=encoder, epochs=0
    )
    assert results["rows"]["train"] == 30 + len(expected["rows"])


@pytest.mark.parametrize(("commit", "name"), [(commit, name) for commit in RELEASES for name in EXPECTED[commit]])
def test_a_released_folder_gives_the_answers_that_it_gave(saved_by, commit, name):
    expected = EXPECTED[commit][name]
    found = Predictor.from_pretrained(saved_by[commit] / name)(expected["inputs"])
    # Integer kernels round differently from one processor to another.
    tolerance = {"abs": 1e-2} if name in ("int8", "fastest") else {"abs": 1e-4, "rel": 1e-5}
    for now, then in zip(found, expected["predictions"], strict=True):
        if then.get("novelty") is not None:  # a distance magnifies those differences
            assert now["novelty"] == pytest.approx(
                then.pop("novelty"), abs=20 * tolerance["abs"], rel=tolerance["abs"] * 10
            )
        for key, value in then.items():
            assert now[key] == (pytest.approx(value, **tolerance) if isinstance(value, float) else value)


@pytest.mark.parametrize("commit", RELEASES)
@pytest.mark.parametrize("name", ["blend", "int8"])
def test_a_released_folder_keeps_its_rows_and_its_routing_evidence(saved_by, commit, name):
    results = evaluate(saved_by[commit] / name, tickets(60, seed=4), target_precision=0.9)
    assert "keywords" in results["yardsticks"] and results["routing"]["threshold"]


@pytest.mark.parametrize("head", HEADS)
def test_bare_weights_in_format_1_still_open(head):
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    predictor = Predictor.from_pretrained(FORMAT_1 / head)
    logits = torch.tensor(predictor.logits(expected["texts"]))
    torch.testing.assert_close(logits, torch.tensor(expected[head]["logits"]), atol=1e-4, rtol=1e-4)
    assert [[row["label"], row["decision"]] for row in predictor(expected["texts"])] == expected[head]["answers"]


@pytest.mark.parametrize(("commit", "name"), [(commit, name) for commit in RELEASES for name in EXPECTED[commit]])
def test_text_classifier_opens_shows_and_saves_a_released_folder(saved_by, commit, name, tmp_path):
    classifier = TextClassifier.from_pretrained(saved_by[commit] / name)
    inputs = EXPECTED[commit][name]["inputs"]
    then = EXPECTED[commit][name]["predictions"]
    expected = [sorted(row["labels"]) if "labels" in row else row.get("value", row["label"]) for row in then]
    assert classifier.predict(inputs).tolist() == (
        pytest.approx(expected, rel=1e-5) if name == "regression" else expected
    )
    assert "(likely " in classifier._repr_html_()
    classifier.save_pretrained(tmp_path / "copy")
    assert Predictor.from_pretrained(tmp_path / "copy")(inputs) == classifier.predictor_(inputs)


def test_a_released_labelling_project_opens_whole_and_goes_on(encoder, tmp_path):
    folder = RELEASES[LATEST] / "project"
    (tmp_path / "project").write_bytes(lzma.decompress((folder / "project.xz").read_bytes()))
    with Labeller.open(tmp_path / "project", encoder=encoder) as labeller:
        assert record_project.contents(labeller) == json.loads((folder / "expected.json").read_text())
        labeller.export(tmp_path / "inbox.csv", 0)
        assert [row["Message"] for row in lines_of(tmp_path / "inbox.csv")] == [row["text"] for row in tickets(45)]
        assert labeller.undo().startswith("Split") and labeller.labels["login"] > 0
        labeller.answer(labeller.next()[0]["row"], "new")


def test_a_released_folder_keeps_its_novelty_when_it_is_upgraded_and_calibrated(saved_by, tmp_path):
    folder = shutil.copytree(saved_by[LATEST] / "blend", tmp_path / "model")
    texts = [row["text"] for row in tickets(5)]
    before = [row["novelty"] for row in Predictor.from_pretrained(folder)(texts)]
    upgrade(folder)
    calibrate(folder, tickets(150, seed=4), verbose=False)
    assert [row["novelty"] for row in Predictor.from_pretrained(folder)(texts)] == pytest.approx(before, abs=1e-3)
