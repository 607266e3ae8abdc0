import json

import pandas as pd
import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.data.columns import ColumnDoubt
from hf_bert_blend.data.options import ReadOptions
from hf_bert_blend.data.reading import read_like

from ..files import FAULTS, ROWS, read, saved, with_labels


def annotation(*choices, control="fault", **more):
    return {"result": [{"from_name": control, "type": "choices", "value": {"choices": list(choices)}}], **more}


def task(text, *annotations):
    return {"id": 1, "data": {"note": text}, "annotations": annotations, "predictions": [annotation("a guess")]}


TASKS = [task(row["text"], annotation(row["label"])) for row in ROWS]
FLAT = [
    {"id": 1, "annotator": n % 2, "annotation_id": n, "text": r["text"], "fault": r["label"]}
    for n, r in enumerate(ROWS)
]
CATS = [{name: float(name == row["label"]) for name in FAULTS} for row in ROWS]
EXPORTS = {
    "Label Studio": TASKS,
    "Label Studio, JSON-MIN": FLAT,
    "doccano": [{"id": 1, "text": row["text"], "label": [row["label"]], "Comments": []} for row in ROWS],
    "doccano, early": [{"id": 1, "data": row["text"], "label": [row["label"]]} for row in ROWS],
    "Prodigy, binary": [row | {"answer": "accept", "_input_hash": 1} for row in ROWS],
    "Prodigy, choice": [
        {"text": row["text"], "options": [{"id": "damp", "text": "a b"}], "accept": [row["label"]], "answer": "accept"}
        for row in ROWS
    ],
    "spaCy": [{"text": row["text"], "cats": cats} for row, cats in zip(ROWS, CATS, strict=True)],
    "spaCy, pairs": [[row["text"], {"cats": cats}] for row, cats in zip(ROWS, CATS, strict=True)],
    "Rasa": {
        "rasa_nlu_data": {
            "common_examples": [{"text": row["text"], "intent": row["label"], "entities": []} for row in ROWS],
            "entity_synonyms": [{"value": "loft", "synonyms": ["attic"]}],
        }
    },
}


@pytest.fixture
def export(tmp_path):
    return lambda items, **options: read(tmp_path, json.dumps(items), "export.json", **options)


@pytest.mark.parametrize("tool", EXPORTS)
def test_each_export_gives_the_same_rows(export, tool):
    rows = export(EXPORTS[tool])
    assert (rows.task, list(rows)) == ("single_label", ROWS)


def test_label_studio_takes_only_what_people_agreed_on(export):
    damp, pests = annotation("damp"), annotation("pests")
    undecided = [task("not done"), task("skipped", annotation("damp", was_cancelled=True)), task("a tie", damp, pests)]
    decided = [task("outvoted", damp, pests, pests), task("ruled", damp, damp, annotation("pests", ground_truth=True))]
    rows = export(undecided + decided + TASKS)
    assert list(rows.unlabelled) == ["not done", "skipped", "a tie"] and rows.labels[:2] == ["pests", "pests"]


def test_label_studio_with_several_choices(export, tmp_path):
    both = {"choices": ["pests", "damp"]}
    for rows in (
        export([task("wet and gnawed", annotation("pests", "damp")), *TASKS]),
        export([FLAT[0] | {"fault": both}, *FLAT]),
        read(tmp_path, pd.DataFrame([FLAT[0] | {"fault": json.dumps(both)}, *FLAT]).to_csv(index=False)),
    ):
        assert (rows.labels[:2], len(rows)) == ([("damp", "pests"), ("damp",)], 37)


def test_label_studio_with_two_questions_asks_which(export):
    def answers(row):
        return {"result": annotation(row["label"])["result"] + annotation(row["text"][-1], control="wing")["result"]}

    tasks = [task(row["text"], answers(row)) for row in ROWS]
    with pytest.raises(ColumnDoubt, match="(?s)fault.*wing"):
        export(tasks)
    assert list(export(tasks, label="fault")) == ROWS


def test_spans_are_not_labels(export):
    span = {"result": [{"from_name": "place", "value": {"start": 0, "end": 5, "labels": ["room"]}}]}
    for items in ([task("water drips", span)], [{"id": 1, "text": "water drips", "label": [[0, 5, "room"]]}]):
        with pytest.raises(BertBlendError, match="span"):
            export(items)


def test_prodigy_rejects_are_not_labels(export):
    refused = [{"text": f"it was {answer}", "label": "damp", "answer": answer} for answer in ("reject", "ignore")]
    rows = export(refused + EXPORTS["Prodigy, binary"])
    assert list(rows) == ROWS and list(rows.unlabelled) == ["it was reject", "it was ignore"]


def test_prodigy_with_one_question_gives_its_answers(export):
    answers = {"damp": "accept", "draught": "reject", "pests": "ignore"}
    rows = export([row | {"label": "WET", "answer": answers[row["label"]]} for row in ROWS])
    assert (rows.label_counts(), len(rows.unlabelled)) == ({"accept": 12, "reject": 12}, 12)


def test_doccano_with_no_label_or_with_several(export, tmp_path):
    assert list(export([{"id": 0, "text": "not done", "label": []}, *EXPORTS["doccano"]]).unlabelled) == ["not done"]
    several = export([{"id": 0, "text": "wet and cold", "label": ["damp", "draught"]}, *EXPORTS["doccano"]])
    assert several.labels[0] == read(tmp_path, with_labels(["damp#draught", "damp", "draught"])).labels[0]


def test_spacy_categories_that_are_not_exclusive(export):
    def cats(*scores):
        return [{"text": f"note {n}", "cats": dict(zip("ab", row, strict=False))} for n, row in enumerate(scores)]

    assert export(cats((1, 1), (0, 0), (0, 1))).labels == [("a", "b"), (), ("b",)]
    assert export(cats((True,), (False,))).labels == ["a", "not a"]
    with pytest.raises(BertBlendError, match="0.7"):
        export(cats((0.7, 0.3)))


def test_a_model_trained_on_flattened_categories_still_finds_them(tmp_path):
    names, path = [f"cats.{name}" for name in FAULTS], saved(tmp_path / "a.json", json.dumps(EXPORTS["spaCy"]))
    rows = read_like(path, ReadOptions(), {"text": ["text"], "label": names}, "multi_label", names, "test")
    assert rows.labels == [(f"cats.{row['label']}",) for row in ROWS]


RASA = """version: "3.1"
nlu:
- intent: no
  examples: |
    - not the [attic](room), sorry
    - never [there]{"entity": "room"} [sic]
- synonym: attic
  examples: |
    - loft
- intent: faq/rent
  examples:
  - text: |
      when is it due?
    metadata: {mood: calm}
stories:
- story: ask
  steps:
  - intent: faq/rent
"""
RASA_MARKDOWN = """## intent:no
- not the [attic](room), sorry
- never there [sic] <!-- rare -->
## synonym:attic
- loft
## intent:faq/rent
* when is it due?
"""


@pytest.mark.parametrize(("name", "content"), [("nlu.yml", RASA), ("nlu.txt", RASA), ("nlu.md", RASA_MARKDOWN)])
def test_rasa_gives_its_intents_without_the_markup(tmp_path, name, content):
    rows = read_dataset(saved(tmp_path / name, content))
    assert rows.texts() == ["not the attic, sorry", "never there [sic]", "when is it due?"]
    assert rows.labels == ["no", "no", "faq/rent"]
    assert "not the" in content.splitlines()[rows.numbers[0] - 1]
