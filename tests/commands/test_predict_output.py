"""What `predict` does to the place that it writes to, and to the shape of what it was given."""

import csv
import errno
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from hf_bert_blend import BertBlendError, Predictor, predict_file

from ..files import posix_only, saved

TEXTS = ["refund my invoice", "late parcel"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="module")
def model(router):
    return Predictor.from_pretrained(router)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_unrelated_file_is_kept_under_a_name_that_is_printed(model, tmp_path, capsys):
    for number, content in enumerate(["the budget", "the rota"], 1):
        predict_file(model, TEXTS, saved(tmp_path / "out.csv", content), verbose=False)
        assert (tmp_path / f"out.kept-{number}.csv").read_text() == content
        assert f"out.kept-{number}.csv" in capsys.readouterr().err


@posix_only
def test_our_own_output_is_replaced_with_its_mode_unless_it_was_edited(model, tmp_path):
    output = tmp_path / "out.csv"
    predict_file(model, TEXTS, output)
    output.chmod(0o640)
    predict_file(model, TEXTS[:1], output)
    assert list(contents(tmp_path)) == ["out.csv"] and output.stat().st_mode & 0o777 == 0o640
    edited = output.read_bytes().replace(b"billing", b"login")
    predict_file(model, TEXTS, saved(output, edited))
    assert contents(tmp_path)["out.kept-1.csv"] == edited


@posix_only
def test_an_input_or_a_file_of_a_model_is_refused(model, router, tmp_path):
    (tmp_path / "inbox").mkdir()
    source, folder = saved(tmp_path / "inbox" / "a.csv", "text\nlate parcel\n"), shutil.copytree(router, tmp_path / "m")
    (tmp_path / "link.json").symlink_to(folder / "config.json")
    for output in (source, folder / "config.json", folder / "report" / "left_out.csv", tmp_path / "link.json"):
        before = output.read_bytes()
        with pytest.raises(BertBlendError, match="never overwritten"):
            predict_file(model, tmp_path / "inbox", output)
        assert output.read_bytes() == before
    assert predict_file(model, source, folder / "answers.csv")["blank"] == 0


def test_a_second_run_to_the_same_output_is_refused(model, tmp_path, monkeypatch):
    answer = Predictor.__call__

    def interrupted(self, texts, **options):
        with pytest.raises(BertBlendError, match="Another run"):
            predict_file(model, TEXTS[:1], tmp_path / "out.jsonl")
        return answer(self, texts, **options)

    monkeypatch.setattr(Predictor, "__call__", interrupted)
    counts = predict_file(model, TEXTS, tmp_path / "out.jsonl")
    assert [content.count(b"\n") for content in contents(tmp_path).values()] == [sum(counts.values())] == [2]


@pytest.mark.parametrize(
    ("owner", "step", "failure", "message"),
    [
        (os, "fsync", OSError(errno.ENOSPC, "No space left on device"), "No space left on device. Make room"),
        (Path, "touch", OSError(errno.EROFS, "Read-only file system"), "Read-only file system. Choose"),
        (Path, "replace", PermissionError(errno.EACCES, "Access is denied"), "open in another program"),
        (Predictor, "__call__", SystemExit(143), "143"),
    ],
)
def test_a_failure_gives_its_cause_and_leaves_all_as_it_was(
    model, tmp_path, monkeypatch, owner, step, failure, message
):
    def fail(*arguments, **options):
        raise failure

    saved(tmp_path / "out.csv", "the budget")
    monkeypatch.setattr(owner, step, fail)
    for output in (tmp_path / "out.csv", tmp_path / "new" / "out.csv"):
        with pytest.raises((BertBlendError, SystemExit), match=message):
            predict_file(model, TEXTS, output)
        assert contents(tmp_path) == {"out.csv": b"the budget"}


def test_the_users_cells_come_back_as_they_were(model, tmp_path):
    signed = ["-£12.40", "+05:30", "+1 555 0100 ext 4", "- see above", "-3 kg", "@all look!", "--"]
    for name, cells in (("in.csv", [*signed, "=B2*2"]), ("in.jsonl", signed)):
        frame = pd.DataFrame({"text": TEXTS[0], "more": cells})
        content = frame.to_csv(index=False) if name == "in.csv" else frame.to_json(orient="records", lines=True)
        predict_file(model, saved(tmp_path / name, content), tmp_path / "out.csv")
        with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
            assert [row["more"] for row in csv.DictReader(file)] == cells


def test_a_label_that_we_add_stays_text(router, tmp_path):
    model = Predictor.from_pretrained(router)
    model.labels = [f"={label}" for label in model.labels]
    predict_file(model, saved(tmp_path / "in.csv", "id,text\n1,late parcel\n"), tmp_path / "out.csv")
    assert ",'=delivery," in (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda rows: rows[0],
        lambda rows: {"first": rows[0], "second": rows[1]},
        lambda rows: {"A-17": rows[0], "A-18": rows[1]},
        lambda rows: {"page": 3, "result": {"items": rows, "next": None}, "errors": []},
        lambda rows: {"version": 2, "inbox": {"A-17": rows[0], "A-18": rows[1]}},
    ],
)
def test_json_keeps_its_keys_and_wrappers(model, tmp_path, wrapped):
    rows = [{"text": text, "score": {"by hand": 3}} for text in TEXTS]
    predict_file(model, saved(tmp_path / "in.json", json.dumps(wrapped(rows))), tmp_path / "out.json")

    def without_scores(found):
        return {key: value for key, value in found.items() if key == "predicted_label_2" or not key.endswith("_2")}

    answered = [
        row | {"predicted_label_2": label, "final_label": label}
        for row, label in zip(rows, ["billing", "delivery"], strict=True)
    ]
    assert json.loads((tmp_path / "out.json").read_text(), object_hook=without_scores) == wrapped(answered)


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_pandas_reads_its_own_layout_back(model, tmp_path, orient):
    frame = pd.DataFrame({"text": TEXTS, "n": [4, 5]}, index=None if orient == "records" else ["x", "y"])
    predict_file(model, saved(tmp_path / "in.json", frame.to_json(orient=orient)), tmp_path / "out.json")
    found = pd.read_json(tmp_path / "out.json", orient=orient)
    assert found[["text", "n"]].to_dict() == frame.to_dict() and list(found["predicted_label"]) == [
        "billing",
        "delivery",
    ]


def test_the_keys_of_a_json_file_become_a_column(model, tmp_path):
    source = saved(tmp_path / "in.json", json.dumps({"A-17": TEXTS[0], "A-18": TEXTS[1]}))
    predict_file(model, source, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").set_index("key")["predicted_label"]["A-18"] == "delivery"
