import csv
import json
import os
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, List
from hypothesis import given
from hypothesis import strategies as st

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.columns import ColumnDoubt

from .. import seams
from ..tiny import tickets

ROWS = [*tickets(12), {"text": 'it said "no, sorry"; why?', "label": "login"}]
FRAME = pd.DataFrame(ROWS)
PLAIN = [f"{row['text']},{row['label']}" for row in ROWS[:-1]]


@pytest.fixture
def read(tmp_path):
    def from_content(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(tmp_path / name, **options)

    return from_content


def with_labels(labels, header="text,label"):
    return "\n".join([header, *(f"ticket number {index},{label}" for index, label in enumerate(labels))])


SHAPES = {
    "plain.csv": FRAME.to_csv(index=False),
    "index.csv": FRAME.to_csv(),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";", lineterminator="\r\n"),
    "old_mac.csv": FRAME.to_csv(index=False, lineterminator="\r"),
    "bars.txt": FRAME.to_csv(index=False, sep="|"),
    "quoted.csv": "\ufeff" + FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "hint.csv": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "titles.csv": "Tickets for March,\nExported,2024-03-01\n,\n" + FRAME.to_csv(index=False) + ",\n\n",
    "bare.tsv": FRAME.to_csv(index=False, header=False, sep="\t"),
    "label_first.csv": FRAME[["label", "text"]].to_csv(index=False, header=False),
    "own_names.csv": FRAME.set_axis(["What they wrote", "Sent to"], axis=1).to_csv(index=False),
    "chinese_names.csv": FRAME.set_axis(["工单内容", "类别"], axis=1).assign(编号=range(13)).to_csv(index=False),
    "unicode.txt": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True) + "\n\n",
    "nested.jsonl": "\n".join(json.dumps({"id": index, "fields": row}) for index, row in enumerate(ROWS)),
    "wrapped.json": json.dumps({"count": 13, "data": ROWS}, indent=2),
    **{f"{way}.json": FRAME.to_json(orient=way) for way in ("records", "columns", "index", "split", "table")},
    "table.parquet": FRAME.to_parquet(),
    "fasttext.txt": "\n".join(f"__label__{row['label']} {row['text']}" for row in ROWS),
    "label_then_text.dev": "\n".join(f"{row['label']} {row['text']}" for row in ROWS),
}


@pytest.mark.parametrize("name", SHAPES)
def test_every_shape_gives_the_same_rows(read, name):
    assert list(read(SHAPES[name], name)) == ROWS


def test_objects_in_memory():
    named = Dataset.from_list(ROWS).cast_column("label", ClassLabel(names=["login", "billing", "delivery"]))
    for source in (FRAME, ROWS, FRAME.to_dict("list"), named, named.to_iterable_dataset(), named.with_format("torch")):
        assert list(read_dataset(source)) == ROWS
    assert read_dataset(named).label_names == ["login", "billing", "delivery"]


def test_a_dataset_dict_brings_its_splits_but_not_hidden_labels(tmp_path):
    def part(labels):
        rows = {"sentence": [f"text {i}" for i in range(len(labels))], "label": labels}
        return Dataset.from_dict(rows).cast_column("label", ClassLabel(names=["no", "yes"]))

    splits = DatasetDict(train=part([0, 1, 1]), validation=part([1, 0]), test=part([-1]))
    splits.save_to_disk(tmp_path / "saved")
    for source in (splits, tmp_path / "saved"):
        assert {name: rows.labels for name, rows in read_dataset(source).splits.items()} == {
            "validation": ["yes", "no"]
        }


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Tickets")
    for row in [["March"], [], [None, "Text", "Label"], *([None, *row.values()] for row in ROWS)]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    rows = read_dataset(tmp_path / "a.xlsx")
    assert list(rows) == ROWS and rows.numbers[0] == 4

    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(BertBlendError, match="sheet='Tickets' or sheet=.Tickets Copy"):
        read_dataset(tmp_path / "a.xlsx")
    assert list(read_dataset(tmp_path / "a.xlsx", sheet=3)) == ROWS


def test_a_folder_for_each_class(tmp_path):
    for index, row in enumerate(ROWS):
        (tmp_path / row["label"]).mkdir(exist_ok=True)
        (tmp_path / row["label"] / f"{index:02}.txt").write_text(row["text"])
    (tmp_path / "login" / ".DS_Store").write_bytes(b"\0\1")
    assert list(read_dataset(tmp_path)) == sorted(ROWS, key=lambda row: row["label"])


def test_a_folder_of_split_files(tmp_path):
    for name, part in {"train-0": FRAME[:5], "train-1": FRAME[5:9], "dev": FRAME[9:11], "my_test": FRAME[11:]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    rows = read_dataset(tmp_path)
    assert [list(part) for part in (rows, *rows.splits.values())] == [ROWS[:9], ROWS[9:11], ROWS[11:]]


@given(
    st.lists(st.text("ab ,;\t\"\n'é好", min_size=1).map(lambda text: f"x{text}x"), min_size=1), st.sampled_from(",;\t")
)
def test_whatever_pandas_writes_is_read_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("any") / "a.csv"
    pd.DataFrame({"text": texts, "label": "yes"}).to_csv(path, index=False, sep=separator)
    assert read_dataset(path).texts() == texts


@pytest.mark.parametrize("labels", [["1", "2", "13"], ["NA", "None", "null"], ["007", "7", "07"]])
def test_labels_are_names_kept_as_typed(read, labels):
    rows = read(with_labels(labels * 2))
    assert (rows.task, rows.labels) == ("single_label", labels * 2)


def test_a_blank_among_whole_numbers(read):
    frame = pd.DataFrame({"text": ["a b", "c d", "e f"], "label": [1, None, 2]})
    for rows in (read(with_labels([1, "", 2])), read_dataset(frame), read(frame.to_parquet(), "a.parquet")):
        assert (rows.task, rows.labels, len(rows.left_out)) == ("single_label", ["1", "2"], 1)
    assert read(frame.to_csv()).task == "single_label"


def test_every_row_is_accounted_for(read):
    rows = read("text,label\nnull,a\n ,b\nsame,a\n\nSame,a\nboth,a\nboth,b\nlast,b\ntext,label\n").without_repeats()
    assert rows.texts() == ["null", "same", "last"]
    assert rows.left_out_rows() == {"blank": [3, 5], "duplicate": [6, 10], "conflicting": [7, 8]}


def test_two_stray_quotes_that_make_a_valid_cell_are_a_doubt(read):
    lines = ["text,label", *PLAIN[:4], '"an opening quote,login', *PLAIN[4:8], 'a screen of 6",billing', *PLAIN[8:]]
    rows = read("\n".join(lines))
    assert len(rows) == 9 and "lines that look like rows, from line 6" in rows.doubts[0]


@pytest.mark.parametrize("line", ["hello, my parcel,delivery", '"open, and never closed,delivery'])
def test_a_row_that_does_not_fit_is_refused_with_its_line(read, line):
    with pytest.raises(BertBlendError, match="line 6"):
        read("\n".join(["text,label", *PLAIN[:4], line, *PLAIN[4:]]))


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("gbk", ["我的快递还没有到", "请帮我重置密码", "这个月的账单不对"]),
        ("utf-16", ["我的快递还没有到", "naïve café", "plain"]),
        ("cp1252", ["I was charged £20 – that’s wrong", "the café was closed", "plain words here"]),
        ("cp1252", ["my résumé is lost", "more plain words", "plain words here"]),
    ],
)
def test_encodings(read, encoding, texts):
    assert read("\n".join(["text,label", *(f"{text},a" for text in texts)]).encode(encoding)).texts() == texts


def test_multi_label_in_each_of_its_shapes(read):
    expected = [("a", "b"), ("a",), ("b",)]
    lists = pd.DataFrame({"text": ["one x", "two x", "three x"], "labels": [["a", "b"], ["a"], ["b"]]})
    ids = Dataset.from_pandas(lists).cast_column("labels", List(ClassLabel(names=["a", "b"])))
    for rows in (
        read(with_labels(["a|b", "a", "b"])),
        read(with_labels(['"b, a"', "a", "b"])),
        read(with_labels(["a+b", "a", "b"]), label_sep="+"),
        read(lists.to_csv()),
        read_dataset(lists),
        read_dataset(ids),
    ):
        assert (rows.task, rows.labels) == ("multi_label", expected)
    flags = read(with_labels(["1,1", "1,0", "0,1", "0,0"], "text,a,b"))
    assert flags.labels == [*expected, ()]
    assert read(with_labels(['"Bills, tax"', "Login"] * 2)).task == "single_label"


def test_a_replaced_file_is_read_again(read, tmp_path):
    read(with_labels("ab"))
    before = (tmp_path / "data.csv").stat()
    (tmp_path / "data.csv").write_text(with_labels("cd"))
    os.utime(tmp_path / "data.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_dataset(tmp_path / "data.csv").labels == ["c", "d"]


def test_the_other_limits(read, tmp_path, monkeypatch):
    with pytest.raises(BertBlendError, match="row 3.*1,000,000"):
        read("text,label\nshort one,a\n" + "word " * 1_000_000 + ",b\n")
    with pytest.raises(BertBlendError, match="10,000"):
        read(with_labels(f"label{index}" for index in range(10_001)))
    seams.change(monkeypatch, "bytes of a workbook", 1_000_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2_000_000)
    with pytest.raises(BertBlendError, match="unpacks to 2 MB"):
        read_dataset(tmp_path / "a.xlsx")


def test_regression_and_pairs(read):
    rows = read("sentence1,sentence2,score\na cat,a dog,2.5\na hat,a cap,4\n")
    assert (rows.task, rows[0]) == ("regression", {"text": "a cat", "text_pair": "a dog", "label": 2.5})
    assert read(with_labels([1, 2]), task="regression").labels == [1.0, 2.0]
    with pytest.raises(BertBlendError, match="row 22.*'n/a' is not a number"):
        read(with_labels([1.5] * 20 + ["n/a"]))
    with pytest.raises(BertBlendError, match="decimal comma"):
        read("text;label\na cat;2,5\na hat;4,25\n")
    assert read("text;label\na cat;2,5\na hat;4,25\n", task="regression").labels == [2.5, 4.25]


def test_doubt_names_the_candidates_and_several_texts_are_joined(read):
    content = "subject,body,team,priority\n" + "\n".join(f"about {i},the story {i},t{i % 2},p{i % 3}" for i in range(9))
    with pytest.raises(ColumnDoubt, match="(?s)subject.*body"):
        read(content)
    assert read(content, text=["subject", 2], label="team")[0] == {"text": "about 0\nthe story 0", "label": "t0"}
    with pytest.raises(BertBlendError, match="no column 'tema'"):
        read(content, text="body", label="tema")


def test_labels_that_differ_by_case_or_spaces_are_pointed_out(read):
    rows = read(with_labels(["Billing", "billing", "login", "login ", "login.", "café", "cafe\u0301"]))
    assert rows.label_names == ["Billing", "billing", "café", "login", "login."]
    assert sum("differ only by case" in note for note in rows.notes) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "text\nonly a text\nand another one\n", "no label column"),
        ("a.jsonl", '{"text": "a", "label": "b"}\n{"text": "c", "label": "d"}\n{"text": \n', "line 3"),
        ("a.xlsx", "text,label", "not an xlsx"),
        ("a.parquet", "text,label", "not a Parquet"),
        ("a.csv", "text,day,label\n,2024-01-02,a\n,2024-01-03,b\n", "'text' is empty"),
        ("a.csv", "day,label\n2024-01-02,a\n2024-01-03,b\n", "no text column"),
        ("a.xls", "old", "not an xls workbook"),
        ("a.numbers", "old", "save it as"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, name, content, message):
    with pytest.raises(BertBlendError, match=message):
        read(content, name)


@pytest.mark.parametrize("text", ["Hi team,\nmy invoice is wrong\nThanks, John", "Hello,\nmy parcel is late, sorry"])
@pytest.mark.parametrize("columns", [["channel", "text", "label"], ["label", "text", "channel"]])
def test_an_email_in_a_cell_is_one_row(read, columns, text):
    rows = [*tickets(12), {"text": text, "label": "billing"}]
    assert list(read(pd.DataFrame(rows).assign(channel="email")[columns].to_csv(index=False))) == rows


def test_a_data_row_of_usual_column_names_is_not_the_header(read):
    lines = [f"{n},{row['text']},Chat,{row['label']}" for n, row in enumerate(tickets(60))]
    lines[7] = "7,this is too slow,Email,Complaint"
    rows = read("\n".join(["Ticket ID,Customer message,Channel,Issue type", *lines]))
    assert (len(rows), rows.columns["label"]) == (60, ["Issue type"])


def test_a_note_beside_a_row_is_not_a_spilled_text(read):
    lines = [f"{line}," for line in PLAIN]
    assert list(read("\n".join(["text,label,", *lines[:-1], lines[-1] + "check this"]))) == ROWS[:-1]
    assert "line 14" in read("\n".join(["text,label,", *lines, "hello, my parcel,delivery"])).doubts[0]


def test_utf8_after_the_part_that_is_examined(read, monkeypatch):
    seams.change(monkeypatch, "bytes that show an encoding", 200)
    assert read("\n".join(["text,label", *PLAIN, "café 退款,login"])).texts()[-1] == "café 退款"


def test_lists_of_flags_are_read_by_position(read):
    flags = [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    frame = pd.DataFrame({"text": ["one x", "two x", "three x"], "labels": flags})
    arrays = frame.assign(labels=[np.array(row, dtype=float) for row in flags])
    for rows in (
        *map(read_dataset, (frame, arrays, arrays.to_dict("records"))),
        read(frame.to_csv()),
        read(arrays.to_csv()),
    ):
        assert (rows.label_names, rows.labels) == (["0", "1", "2"], [("0", "2"), (), ("1",)])
    assert read_dataset(frame.assign(labels=[[0, 1], [1], [0]])).labels == [("0", "1"), ("1",), ("0",)]
    assert read(frame.assign(labels=[("a", "b"), ("a",), ("b",)]).to_csv()).label_names == ["a", "b"]


def test_a_label_column_that_starts_late_is_still_the_label(read):
    lines = [f"ticket number {n},{'NS'[n % 2]},{'ab'[n % 2] * (n >= 2100)}" for n in range(2110)]
    assert read("\n".join(["text,Region,Category", *lines])).labels == ["a", "b"] * 5


def test_a_parquet_file_damaged_in_the_middle(read):
    content = pd.DataFrame(tickets(300)).to_parquet()
    with pytest.raises(BertBlendError, match="damaged"):
        read(content[:100] + bytes(1000) + content[1100:], "a.parquet")
