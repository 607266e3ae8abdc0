"""Whatever the csv module, pandas or openpyxl writes is read back equal, or is refused."""

import csv

import pandas as pd
from hypothesis import event, given, settings
from hypothesis import strategies as st

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.formats.files import read_table
from hf_bert_blend.io.formats.table import Layout

from ...files import saved_sheet, sheet_of

WORDS = ["rain", "it's", '6"', '"so"', "'tis", "a,b", "then,", ";", "|", "\t", "\n", "\\", "é", "好", "=1", "#", "[x]"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=6).map(lambda words: " ".join([*words[:3], "wet wall", *words[3:]]))
LABELS = st.sampled_from([["damp", "dry rot"], ["0", "1", "2"], ["007", "NA"], ["TRUE", "FALSE"], ["好", "坏"]])


@st.composite
def tables(draw):
    labels = draw(LABELS)
    texts = draw(st.lists(TEXTS, min_size=8, max_size=20))
    rows = [{"text": f"{text} {n}".strip(), "label": labels[n % len(labels)]} for n, text in enumerate(texts)]
    frame = pd.DataFrame(rows).assign(id=range(100, 100 + len(rows)))
    return rows, frame[draw(st.sampled_from([["text", "label"], ["label", "text"], ["id", "text", "label"]]))]


def check(path, rows, may_refuse):
    try:
        found = list(read_dataset(path))
    except BertBlendError as error:
        event("refused")
        assert may_refuse and path.name in str(error)
    else:
        assert found == rows


@settings(max_examples=300)
@given(
    tables(),
    st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t|"),
            "quotechar": st.sampled_from('""\''),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
            "lineterminator": st.sampled_from(["\r\n", "\n"]),
        }
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_the_csv_module(tmp_path_factory, table, dialect, encoding, has_header):
    rows, frame = table
    path = tmp_path_factory.mktemp("any") / "a.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([list(frame)] * has_header + frame.to_numpy().tolist())
    check(path, rows, may_refuse=not has_header or dialect["quotechar"] == "'")


# Lines that recur from cell to cell, as greetings and signatures do, and that could pass for rows.
LINES = [
    "Hi team,",
    "Thanks, Jo",
    "it is wet, can you fix it",
    '"',
    'she said "no"',
    "",
    " ",
    "a;b",
    "c\td",
    "x|y",
    "\\",
    "'",
]
LINES += ["text,label", "wet wall,damp", "damp,wet wall", '","', "Regards,", "> sent on 3 May, 9:00", "好,坏"]
CELLS = st.tuples(st.lists(st.sampled_from(LINES), min_size=1, max_size=5), st.sampled_from(["\n", "\r\n"]))


@settings(max_examples=400)
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=25),
    st.sampled_from(
        [["text", "label"], ["label", "text"], ["id", "text", "label"], ["text", "note", "label"], ["text"]]
    ),
    st.sampled_from(",,;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC, "pandas"]),
)
def test_every_cell_of_a_valid_table_comes_back_exactly(tmp_path_factory, cells, columns, delimiter, writer):
    rows = [
        {"id": str(n), "text": end.join(text), "note": other.join(note), "label": ["damp", "pests"][n % 2]}
        for n, ((text, end), (note, other)) in enumerate(cells)
    ]
    grid = [[row[name] for name in columns] for row in rows]
    path, delimiter = tmp_path_factory.mktemp("any") / "a.csv", delimiter if columns[1:] else ","
    if writer == "pandas":
        pd.DataFrame(grid, columns=columns).to_csv(path, sep=delimiter, index=False)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter, quoting=writer).writerows([columns, *grid])
    table = read_table(path, Layout(encoding="utf-8", labelled=len(columns) > 1))
    assert (table.columns, [record.cells for record in table.records()]) == (columns, grid)


@given(tables(), st.sampled_from(["csv", "xlsx", "parquet", "records", "columns", "index", "split", "table", "jsonl"]))
def test_pandas(tmp_path_factory, table, form):
    rows, frame = table
    rows = [row | {"text": row["text"].lstrip("= ")} for row in rows]  # pandas would write a formula
    frame = frame.assign(text=[row["text"].strip() for row in rows])
    writers = {
        "csv": frame.to_csv,
        "xlsx": frame.to_excel,
        "parquet": frame.to_parquet,
        "jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
    }
    path = tmp_path_factory.mktemp("any") / f"a.{form if form in writers else 'json'}"
    writers.get(form, lambda path: frame.to_json(path, orient=form))(path)
    check(path, frame[["text", "label"]].to_dict("records"), may_refuse=False)


@given(tables(), st.integers(0, 3), st.integers(0, 2))
def test_openpyxl(tmp_path_factory, table, down, across):
    rows, frame = table
    sheet = sheet_of([[]] * down + [[None] * across + row for row in [list(frame), *frame.to_numpy().tolist()]])
    for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    check(saved_sheet(tmp_path_factory.mktemp("any") / "a.xlsx", sheet), rows, may_refuse=False)
