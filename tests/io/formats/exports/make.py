"""Writes the files beside it, with each labelling tool's own exporter, from the votes below.

pip install label-studio-sdk==2.1.6 argilla==2.8.0 && pip install --no-deps doccano==1.8.4
python tests/io/formats/exports/make.py
"""

import json
import shutil
import sys
import tempfile
import uuid
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
# Each text, with what each annotator chose.
ONE = {
    'Hello,\nwater drips in the "attic"\nThanks, Jo': [["damp"], ["damp"], ["damp"]],
    "cold air blows through the barn": [["pests"], ["draught"], ["draught"]],
    "mice have got into the cellar": [["pests"]],
    "the hall is wet, or is it cold": [["damp"], ["draught"]],
    "nobody has read this one": [],
    "the porch wall is soaked": [["damp"], ["damp"]],
    "a wind under the shed door": [["draught"]],
    "something gnaws in the loft": [["pests"], ["pests"]],
}
SEVERAL = ONE | {"wet beams, and rats on them": [["damp", "pests"], ["damp", "pests"], ["damp"]]}
LABELS = ["damp", "draught", "pests"]


def label_studio(name, votes, kind):
    from label_studio_sdk.converter import Converter

    def result(chosen):
        value = {"choices": chosen, "taxonomy": [["house", label] for label in chosen], "rating": len(chosen[0])}
        return [{"from_name": "fault", "to_name": "text", "type": kind, "value": {kind: value[kind]}}]

    def annotation(number, person, chosen):
        return {"id": 10 * number + person, "completed_by": person, "result": result(chosen), "lead_time": 2.5}

    tasks = [
        {
            "id": number,
            "data": {"text": text, "label": ["old", "older"][number % 2]},
            "annotations": [annotation(number, person, chosen) for person, chosen in enumerate(answers, 1)],
        }
        for number, (text, answers) in enumerate(votes.items(), 1)
    ]
    full = HERE / f"label_studio.{name}.full.json"
    full.write_text(json.dumps(tasks), encoding="utf-8")
    control = f'<{kind.title()} name="fault" toName="text"/>'
    converter = Converter(f'<View><Text name="text" value="$text"/>{control}</View>', None, download_resources=False)
    for form, suffix in (("CSV", "csv"), ("TSV", "tsv"), ("JSON_MIN", "json")):
        with tempfile.TemporaryDirectory() as folder:
            converter.convert(str(full), folder, form, is_dir=False)
            shutil.copy(next(Path(folder).iterdir()), HERE / f"label_studio.{name}.flat.{suffix}")


def argilla(name, votes):
    import argilla as rg
    from argilla.records._io import HFDatasetsIO, JsonIO

    def value(chosen):
        return chosen if name == "several" else chosen[0]

    def record(number, text, answers):
        given = [(value(chosen), "submitted") for chosen in answers] or [(value(["pests"]), "discarded")]
        responses = [rg.Response("fault", v, uuid.UUID(int=n), status) for n, (v, status) in enumerate(given, 1)]
        suggestions = [rg.Suggestion("fault", value(["pests"]), score=0.5 + number / 100, agent="a model")]
        found = rg.Record(f"r{number}", {"text": text}, responses=responses, suggestions=suggestions)
        found._model.status = "completed" if answers else "pending"
        return found

    records = [record(number, *item) for number, item in enumerate(votes.items())]
    (nested := HERE / f"argilla.{name}.nested.json").unlink(missing_ok=True)
    JsonIO.to_json(records, nested)
    client = SimpleNamespace(api=SimpleNamespace(questions=None))
    question = (rg.MultiLabelQuestion if name == "several" else rg.LabelQuestion)("fault", LABELS, client=client)
    dataset = HFDatasetsIO.to_datasets(records, SimpleNamespace(schema={"fault": question}))
    dataset.to_json(HERE / f"argilla.{name}.flat.jsonl")
    dataset.to_csv(HERE / f"argilla.{name}.flat.csv")
    dataset.to_parquet(HERE / f"argilla.{name}.flat.parquet")


def doccano(name, votes):
    """It writes a file for each annotator. Its database is left out, and its formatters and writers are run."""
    import pandas as pd

    sys.path.insert(0, str(distribution("doccano").locate_file("backend")))
    sys.modules["data_export.models"] = SimpleNamespace(DATA="data")
    from data_export.pipeline import formatters, writers

    forms = [
        (formatters.JoinedCategoryFormatter, writers.CsvWriter),
        (formatters.ListedCategoryFormatter, writers.JsonWriter),
        (formatters.ListedCategoryFormatter, writers.JsonlWriter),
    ]
    for formatter, writer in forms:
        (folder := HERE / f"doccano.{name}.{writer.extension}s").mkdir(exist_ok=True)
        for person in range(3):
            chosen = [answers[person] if person < len(answers) else [] for answers in votes.values()]
            labels = [[SimpleNamespace(to_string=label.__str__) for label in row] for row in chosen]
            rows = {"id": range(len(votes)), "data": list(votes), "label": labels, "Comments": [[] for _ in votes]}
            frame = formatter("Comments").format(formatter("label").format(pd.DataFrame(rows)))
            writer.write(folder / f"user{person}.{writer.extension}", frame.rename(columns={"data": "text"}))


if __name__ == "__main__":
    for name, votes in {"one": ONE, "several": SEVERAL}.items():
        label_studio(name, votes, "choices")
        argilla(name, votes)
        doccano(name, votes)
    label_studio("taxonomy", SEVERAL, "taxonomy")
    label_studio("rating", ONE, "rating")
