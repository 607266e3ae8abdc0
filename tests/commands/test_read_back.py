"""Whatever we write is read back with the same texts and labels, and every cell of the user's is where it was."""

import csv
import json
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_bert_blend import Labeller, Predictor, predict_file, read_dataset, review

from .. import tiny

FORMATS = ["csv", "tsv", "xlsx", "jsonl", "json", "parquet"]
STARTS = ["", "", "", "=", "+", "-", "- ", "@sum(", "'", "'=", "''+", '"', "#", "好", "007 "]
MIDDLES = [" ", " ", ", ", "; ", "\t", "\n", ' "so" ', " 😀 ", "|", " _x000A_ ", " <&> "]
LABELS = ["+ praise", "- complaint", "=1+1", "007", "7 days", "账单", "a & b", "it's", "@sum(x)", "Billing (tax, fees)"]


def drawn_rows(generator, labels):
    def text(words):
        return generator.choice(STARTS) + "".join(word + generator.choice(MIDDLES) for word in words.split()) + "end"

    return [
        {
            "ref": f"{at:03}",
            "text": text(row["text"]),
            "note": generator.choice(STARTS) + "x",
            "label": labels[at % 3] if at % 4 else "",
        }
        for at, row in enumerate(tiny.tickets(24, generator.random()))
    ]


def save(path, rows):
    grid = [list(rows[0]), *(list(row.values()) for row in rows)]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for number, cells in enumerate(grid, 1):
            for column, cell in enumerate(cells, 1):
                book.active.cell(number, column, cell.replace("_x000A_", "_x005F_x000A_")).data_type = "s"
        book.save(path)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix in (".json", ".jsonl"):
        path.write_text(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(grid)
    return path


def own_cells(path):
    """The first four columns, as another program reads them."""
    if path.suffix == ".xlsx":
        return [[cell or "" for cell in row[:4]] for row in openpyxl.load_workbook(path)["Sheet"].values]
    if path.suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [row[:4] for row in csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ",")]
    if path.suffix == ".parquet":
        rows = pq.read_table(path).to_pylist()
    else:
        rows = json.loads(
            path.read_text("utf-8") if path.suffix == ".json" else f"[{','.join(path.read_text('utf-8').splitlines())}]"
        )
    return [list(rows[0])[:4], *([cell or "" for cell in row.values()][:4] for row in rows)]


def read(path, **options):
    rows = read_dataset(path, **options)
    return list(rows), list(rows.unlabelled)


@pytest.mark.parametrize("source_format", FORMATS)
@pytest.mark.parametrize("seed", [0, tiny.slow(1), tiny.slow(2)])
def test_every_output_is_read_back_as_its_source_was(router, encoder, tmp_path, source_format, seed):
    generator = random.Random(f"{source_format}{seed}")
    labels = generator.sample(LABELS, 3)
    rows = drawn_rows(generator, labels)
    source = save(tmp_path / f"in.{source_format}", rows)
    expected = read(source)
    assert [row["label"] for row in expected[0]] == [row["label"] for row in rows if row["label"]]
    predictor = Predictor.from_pretrained(router)
    predictor.labels = labels
    with Labeller.open(tmp_path / "project", source, encoder=encoder, verbose=False) as labeller:
        writers = {
            "predict": lambda path: predict_file(predictor, source, path, verbose=False),
            "review": lambda path: review(predictor, source, path, rows=9, verbose=False),
            "export": labeller.export,
        }
        for name, write in writers.items():
            for output_format in FORMATS:
                write(path := tmp_path / f"{name}.{output_format}")
                assert read(path) == expected, path.name
                if output_format == source_format:
                    assert own_cells(path) == own_cells(source), path.name
    for output_format in FORMATS:
        predicted = read_dataset(tmp_path / f"predict.{output_format}", label="predicted_label").labels
        assert predicted == [found["label"] for found in predictor(read_dataset(source, label="ref").texts())]


@pytest.mark.parametrize("output_format", FORMATS)
def test_several_labels_or_none_are_read_back_from_an_export(encoder, tmp_path, output_format):
    generator = random.Random(output_format)
    answers = {row["text"]: sorted(generator.sample(LABELS, at % 3)) for at, row in enumerate(tiny.tickets(60))}
    with Labeller.open(tmp_path / "project", list(answers), encoder=encoder, verbose=False) as labeller:
        for found in labeller.search(count=None):
            labeller.answer(found["row"], answers[found["text"]])
        labeller.export(path := tmp_path / f"out.{output_format}")
    assert {row["text"]: row["label"] for row in read_dataset(path)} == answers
