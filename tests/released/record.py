"""Record a release, with that release's package first on the path: `python -m tests.released.record COMMIT`.

Its models and sheets are never made again. A later release adds a folder of its own, and its surface replaces this one.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import openpyxl

from hf_bert_blend import Labeller, Predictor, export, read_dataset, review, train

from .. import tiny
from ..files import lines_of, sheet_of
from . import surface
from .record_project import record as record_project

TEXTS = ["refund", "why is my parcel still late today", "please help " * 99 + "password locked", "好 invoice!"]


def contents(sheet):
    """The labels that a sheet gives, and those of them that may score a model."""
    rows = read_dataset(sheet)
    return {"rows": list(rows), "fair": rows.fair().texts(), "unlabelled": len(rows.unlabelled)}


def record_sheets(model, encoder, folder):
    """A workbook and a CSV from `review`, filled in from the top, and a labelling project's download."""
    truth = {row["text"]: row["label"] for row in tiny.tickets(60, seed=3)}
    folder.mkdir()
    sheet_of([["id", "text"], *enumerate(truth)]).parent.save("inbox.xlsx")
    for name in ("review.xlsx", "review.csv"):
        review(model, "inbox.xlsx", folder / name, rows=18)
    book = openpyxl.load_workbook(folder / "review.xlsx")
    for row in book.active.iter_rows(min_row=2, max_row=19):
        row[-1].value = truth[row[1].value]
    book.save(folder / "review.xlsx")
    rows = lines_of(folder / "review.csv")
    tiny.write_csv(
        folder / "review.csv", [row | {"corrected_label": truth[row["text"]]} for row in rows[:18]] + rows[18:]
    )
    with Labeller.open("sheet-project", "inbox.xlsx", encoder=encoder) as labeller:
        for question in labeller.next(20):
            labeller.answer(question["row"], truth[question["text"]])
        labeller.export(folder / "download.xlsx")
    (folder / "expected.json").write_text(json.dumps({path.name: contents(path) for path in folder.iterdir()}) + "\n")


def record(target, scratch):
    encoder, models = tiny.save_encoder(scratch / "encoder", layers=2), scratch / "models"
    rows = tiny.tickets(500, noise=0.02)
    for head in tiny.HEADS:
        options = {"epochs": 2, "head": head, "learning_rate": 2e-3}
        train(rows[:200], models / head, encoder=encoder, validation=rows[200:], **options)
    train(tiny.tagged_tickets(400), models / "multi_label", encoder=encoder, epochs=1)
    train(tiny.priced_pairs(100), models / "regression", encoder=encoder, epochs=4)
    train(rows[:90], models / "mpnet", encoder=tiny.save_encoder(scratch / "mpnet", "mpnet", layers=2), epochs=1)
    export(models / "blend", models / "onnx")
    export(models / "blend", models / "int8", int8=True)
    train(tiny.tickets(600, noise=0.02), models / "frozen", encoder=encoder, epochs=0)
    assert export(models / "frozen", models / "fastest", fastest=True, within=2)["export"]["exits"]
    export(models / "frozen", models / "static", static=True)
    train(rows, models / "floor", encoder=encoder, epochs=0, min_recall={"login": 0.9})
    train(rows[:90], models / "windows", encoder=encoder, epochs=0, max_length=200)
    assert train(tiny.pleas(120), models / "cues", encoder=encoder, epochs=0)["cues"]

    expected = {}
    for folder in sorted(models.iterdir()):
        predictor = Predictor.from_pretrained(folder)
        inputs = [{"text": "hello", "text_pair": text} for text in TEXTS] if predictor.takes_pairs else TEXTS
        expected[folder.name] = {"inputs": inputs, "predictions": predictor(inputs)}
    found = {"python": surface.python_names(), "flags": surface.flags(), "json": surface.json_keys(encoder, scratch)}
    found["routes"] = surface.routes(models / "blend")
    target.mkdir()
    record_sheets(models / "blend", encoder, target / "sheets")
    record_project(target / "project", scratch)
    shutil.make_archive(target / "models", "xztar", models, owner="root", group="root")
    for name, content in (("expected", expected), ("surface", found)):
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        (target / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        record(Path(__file__).parent / sys.argv[1], Path())  # relative, so that no path of this machine is recorded
