"""A column is the text or the label only on evidence."""

import random

import pandas as pd
import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.columns import ColumnDoubt
from hf_bert_blend.io.label_names import read_names
from hf_bert_blend.io.options import ReadOptions
from hf_bert_blend.io.reading import open_texts, read_like

from ..files import FAULTS, ROWS, read, saved, with_labels

FRAME = pd.DataFrame(ROWS)
TEXTS = FRAME[["text"]]
AT_RANDOM = random.Random(0).choices(["north", "south", "east"], k=len(ROWS))
ANSWERS = {"predicted_label": "damp", "score": [n / 40 for n in range(36)], "decision": ["auto", "review"] * 18}


@pytest.mark.parametrize("name", ["Sent to", "Q7", "v1"])
def test_an_unknown_name_is_the_label_only_if_its_values_follow_the_text(name):
    assert list(read_dataset(TEXTS.assign(**{name: FRAME.label}))) == ROWS
    with pytest.raises(ColumnDoubt, match="may not be the label") as doubt:
        read_dataset(TEXTS.assign(**{name: AT_RANDOM}))
    assert doubt.value.flags == ["--label", name]
    assert read_dataset(TEXTS.assign(**{name: ["ham", "spam"] * 18})).label_names == ["ham", "spam"]


@pytest.mark.parametrize("name", ["channel", "Device type", "来源"])
def test_where_a_row_came_from_is_never_guessed_to_be_its_label(name):
    with pytest.raises(ColumnDoubt):
        read_dataset(TEXTS.assign(**{name: FRAME.label}))
    assert list(read_dataset(TEXTS.assign(**{name: AT_RANDOM, "Sent to": FRAME.label}))) == ROWS


def test_the_labels_of_the_model_say_which_column_holds_them():
    frame = TEXTS.assign(wing=AT_RANDOM, truth=FRAME.label)
    assert list(read_like(frame, ReadOptions(), None, "single_label", list(FAULTS), "test")) == ROWS


@pytest.mark.parametrize("more", [{}, {"channel": AT_RANDOM}, {"room": [row["text"][:5] for row in ROWS]}])
def test_a_first_file_with_no_labels_is_unlabelled_beside_its_review(more):
    inbox = TEXTS.assign(**more)
    reviewed = inbox.assign(**ANSWERS, corrected_label=[*FRAME.label[:9], *[None] * 27])
    rows = read_dataset([inbox, reviewed])
    assert list(rows) == ROWS[:9] and sorted(rows.unlabelled) == sorted(FRAME.text[9:])
    assert "count as unlabelled" in rows.doubts[0]


@pytest.mark.parametrize("suffix", ["", "_2"])
def test_our_own_columns_are_never_the_label_or_the_text(suffix):
    ours = {f"{name}{suffix}": cells for name, cells in (ANSWERS | {"reasons": FRAME.text + " and so on"}).items()}
    with pytest.raises(BertBlendError, match="a model's answers"):
        read_dataset(TEXTS.assign(**ours))
    with pytest.raises(BertBlendError, match="a model's answers"):
        read_like(TEXTS.assign(**ours), ReadOptions(), {"label": [f"score{suffix}"]}, "regression", ["score"], "test")
    assert list(read_dataset(FRAME.set_axis(["Said", "team"], axis=1).assign(**ours))) == ROWS


@pytest.mark.parametrize(
    "cells",
    [
        [f"T-{n:04}" for n in range(36)],
        [f"user{n}@example.org" for n in range(36)],
        [f"2026-01-01T10:{n:02}:00Z" for n in range(36)],
    ],
)
@pytest.mark.parametrize("name", ["ref", "ticket"])
def test_references_are_not_texts(cells, name):
    with pytest.raises(ColumnDoubt):
        open_texts(pd.DataFrame({name: cells, "amount": range(36)}), ReadOptions(), None)


def test_a_word_or_two_can_be_the_text_beside_nothing_but_a_label():
    frame = pd.DataFrame({"item": [f"{row['text'].split()[-1]}{row['label']}" for row in ROWS], "label": FRAME.label})
    assert read_dataset(frame).texts() == list(frame.item)


@pytest.mark.parametrize("trained_on", [None, {"text": ["text"]}])
def test_an_empty_text_column_beside_a_full_one_is_a_question(trained_on):
    with pytest.raises(ColumnDoubt, match="'text' is empty") as doubt:
        open_texts(pd.DataFrame({"text": None, "message": FRAME.text}), ReadOptions(), trained_on)
    assert doubt.value.flags == ["--text", "message"]


@pytest.mark.parametrize("missing", ["NA", "NULL", "-1", "\\N"])
def test_a_placeholder_for_no_label_is_a_doubt_with_a_way_on(tmp_path, missing):
    content = with_labels(["0", "1", missing, missing, missing])
    assert "3 of 5 rows" in read(tmp_path, content).doubts[0] and "--missing-label" in read(tmp_path, content).doubts[0]
    rows = read(tmp_path, content, missing_label=missing)
    assert (rows.labels, len(rows.unlabelled), rows.doubts) == (["0", "1"], 3, [])
    later = read_like(tmp_path / "data.csv", ReadOptions(), rows.columns, rows.task, rows.label_names, "test")
    assert later.labels == ["0", "1"]


@pytest.mark.parametrize("labels", [[-1, 1], [-1, 0, 1], [-2, -1, 0, 1, 2]])
def test_minus_one_on_a_scale_is_a_label(tmp_path, labels):
    assert not read(tmp_path, with_labels(labels * 2)).doubts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Label,Definition\ndamp,wet walls\npests,mice\n"),
        ("a.csv", "id,label,description\n1,damp,wet walls\n2,pests,mice\n"),
        ("a.csv", "Description,Category\nwet walls,damp\nmice,pests\n"),
        ("a.csv", "Fault,Meaning\ndamp,wet walls\npests,mice\n"),
        ("a.csv", "1,damp,wet walls\n2,pests,mice\n"),
        ("a.txt", "damp: wet walls\npests\tmice\n"),
        (
            "a.json",
            '[{"about": "wet walls", "name": "damp"}, {"about": "mice", "name": "pests"}]',
        ),
        ("a.json", '{"damp": "wet walls", "pests": "mice"}'),
    ],
)
def test_a_file_of_names_in_any_layout(tmp_path, name, content):
    rows = read_names(saved(tmp_path / name, content))
    assert (rows.labels, rows.texts()) == (["damp", "pests"], ["damp: wet walls", "pests: mice"])


def test_names_that_share_a_group_stay_apart(tmp_path):
    content = "Roof: Leak\nRoof: Tiles: loose or lost\nWall: Damp\nPests: mice, rats or wasps in the house\n"
    assert read_names(saved(tmp_path / "a.txt", content)).labels == ["Roof: Leak", "Roof: Tiles", "Wall: Damp", "Pests"]


def test_an_unused_subject_is_named_however_often_it_repeats():
    notes = read_dataset([{"Subject": "Question", **row} for row in ROWS]).notes
    assert any(note.startswith("Text that is not used: 'Subject'") for note in notes)


def test_references_are_not_offered_as_the_label():
    rows = [
        {"Ref": f"{n:06}", "text": f"the tap in room {n * 37 % 61} drips", "Field": n * 613 % 997} for n in range(60)
    ]
    with pytest.raises(BertBlendError, match="found no label column"):
        read_dataset(rows)
