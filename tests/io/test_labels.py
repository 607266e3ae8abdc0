import json

import pandas as pd
import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.array_labels import parse_labels
from hf_bert_blend.io.options import ReadOptions
from hf_bert_blend.io.reading import read_like

from ..files import ROWS, read, saved, with_labels

LISTS = [
    ["[damp, pests]", "[damp]", "[pests]"],
    ["['damp' 'pests']", "['damp']", "['pests']"],
    ['["damp","pests"]', '["damp"]', "pests"],
    ["('damp', 'pests')", "('damp',)", "('pests',)"],
    ["{'pests', 'damp'}", "{'damp'}", "{'pests'}"],
    ["{damp,pests}", "{damp}", "{pests}"],
    ['c("damp", "pests")', "damp", "pests"],
    ["[np.str_('damp'), np.str_('pests')]", "[np.str_('damp')]", "[np.str_('pests')]"],
    ["damp#pests", "damp", "pests"],
]


@pytest.fixture
def labelled(tmp_path):
    def with_cells(cells, **options):
        frame = pd.DataFrame({"text": [f"remark {n}" for n in range(len(cells))], "label": cells})
        return read(tmp_path, frame.to_csv(index=False), **options)

    return with_cells


@pytest.mark.parametrize("cells", LISTS)
def test_a_list_in_any_spelling(labelled, cells):
    assert labelled(cells).labels == [("damp", "pests"), ("damp",), ("pests",)]


@pytest.mark.parametrize("cells", [["(1, 0, 1)", "(0, 0, 0)"], ["[ True False  True]", "[False False False]"]])
def test_flags_in_any_spelling(labelled, cells):
    assert labelled(cells).labels == [("0", "2"), ()]


def test_a_line_end_inside_a_listed_name(labelled):
    assert labelled(["['dry\rrot', 'damp']", "['damp']"]).labels == [("damp", "dry\rrot"), ("damp",)]


def test_a_tag_that_never_stands_alone(labelled):
    assert labelled(["damp;soon", "damp", "pests;soon", "pests"]).label_names == ["damp", "pests", "soon"]


@pytest.mark.parametrize(
    "cells",
    [
        ["[BUG]", "[IDEA]"],
        ["C#", "C", "F#", "F"],
        ["(none)", "damp"],
        ["roof/tile", "wall"],
        ["very dry", "dry", "damp", "very damp"],
    ],
)
def test_names_that_only_look_like_lists(labelled, cells):
    rows = labelled(cells)
    assert (rows.labels, rows.doubts) == (cells, [])


def test_a_mark_that_may_join_labels_is_a_doubt(labelled):
    cells = ["roof|tile", "wall|brick"]
    rows = labelled(cells)
    assert rows.labels == cells and "--label-sep" in rows.doubts[0] and rows.doubts[0] in rows.notes


def test_what_pandas_or_a_spreadsheet_respells_is_one_label(labelled):
    assert labelled(["4", "4.0", "-1.0", "-1", "5.00", "5"]).labels == ["4", "4", "-1", "-1", "5", "5"]
    assert labelled(["TRUE", "True", "false", "FALSE"]).label_names == ["FALSE", "TRUE"]
    assert labelled(["4|5", "4.0", "5.0"], label_sep="|").label_names == ["4", "5"]
    assert "stay apart" in labelled(["04", "4"]).doubts[0]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["True", "false"], ["TRUE", "FALSE"]),
        (["4", "12.0"], ["004", "012"]),
        (["004", "12"], ["4", "12.0"]),
        (["4", "4.0"], ["4", "4.0"]),
        (["[a]", "#3"], ["[a]", "#3"]),
    ],
)
def test_labels_take_the_spelling_of_the_model(tmp_path, cells, names):
    path = saved(tmp_path / "a.csv", with_labels(cells))
    assert read_like(path, ReadOptions(), None, "single_label", names, "test").labels == names


def test_a_mark_inside_a_label_of_the_model_splits_nothing(tmp_path):
    names = ["damp", "pests", "damp#pests"]
    rows = read_like(saved(tmp_path / "a.csv", with_labels(names)), ReadOptions(), None, "multi_label", names, "test")
    assert rows.labels == [(name,) for name in names]


@pytest.mark.parametrize(
    ("task", "labels"),
    [
        ("single_label", ["1", "1.0", "TRUE", "True", "#N/A", "[1, 2]", "['a']", "a|b", "-1"]),
        ("multi_label", [["1", "1.0"], [], ["a|b"], ["[x]"]]),
        ("multi_label", [["0", "1"], ["0", "1"]]),
        ("regression", [1e-07, -1.0, 1234.5]),
    ],
)
def test_rows_that_we_kept_come_back_exactly(tmp_path, task, labels):
    rows = [{"text": f"remark {n}", "label": label} for n, label in enumerate(labels)]
    for kept in (rows, rows[:1]):
        content = "".join(json.dumps(row) + "\n" for row in kept)
        assert list(read(tmp_path, content, "a.jsonl", task=task, encoding="utf-8")) == kept


def test_a_label_for_each_row_is_no_real_data():
    rows = [{"text": row["text"], "label": f"ref-{n}"} for n, row in enumerate(ROWS)]
    with pytest.raises(BertBlendError, match="36 different values in 36 rows"):
        read_dataset(rows)
    assert len(read_dataset(rows, label="label").label_names) == 36
    with pytest.raises(BertBlendError, match="no label column"):
        read_dataset([{"id": "a1", "text": "wet wall"}, {"id": "a2", "text": "cold hall"}])


@pytest.mark.parametrize("hidden", [-1, -1.0, "-1"])
def test_labels_hidden_as_minus_one_are_never_scored(hidden):
    def part(*labels):
        return pd.DataFrame({"text": [f"remark {n}" for n in range(len(labels))], "label": labels})

    def for_scoring(source):
        return read_like(source, ReadOptions(), None, "single_label", ["0", "1"], "test")

    splits = {"train": part(0, 1), "validation": part(1, 0), "test": part(hidden, hidden)}
    assert list(read_dataset(splits).splits) == ["validation"] and for_scoring(splits).labels == ["1", "0"]
    for source in (splits["test"], {name: splits[name] for name in ("train", "test")}):
        with pytest.raises(BertBlendError, match="all -1"):
            for_scoring(source)
    assert for_scoring(part(-1, 1)).labels == ["-1", "1"]


def corrected(tmp_path, headings, cells, correction, **options):
    lines = [f"remark {n},{cells[n % 2]}," for n in range(8)]
    return read(
        tmp_path, "\n".join([f"text,{headings},corrected_label", f'{lines[0]}"{correction}"', *lines[1:]]), **options
    )


@pytest.mark.parametrize(
    ("correction", "labels", "is_doubted"),
    [("pests; damp,", {"damp", "pests"}, False), ("(none)", set(), False), ("pets", {"pets"}, True)],
)
def test_a_correction_beside_a_column_for_each_label(tmp_path, correction, labels, is_doubted):
    rows = corrected(tmp_path, "damp,pests", ["1,0", "0,1"], correction, label=["damp", "pests"])
    assert set(rows.labels[0]) == labels
    assert any("'pets'" in doubt for doubt in rows.doubts) == is_doubted


def test_a_correction_beside_repeated_label_columns_keeps_its_comma(tmp_path):
    assert corrected(tmp_path, "Labels,Labels", ["damp,pests", "damp,"], "Sales, EU").labels[0] == ("Sales, EU",)


def test_a_half_parsed_column_of_lists_is_refused():
    with pytest.raises(BertBlendError, match="Some labels are lists"):
        parse_labels([["a", "b"], "a|b", "c"], ReadOptions())


def test_lists_of_names_that_are_digits_are_no_matrix():
    assert set(map(frozenset, parse_labels([["0", "1"], ["1", "0"]], ReadOptions()).labels)) == {frozenset("01")}
