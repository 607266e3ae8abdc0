import json
from pathlib import Path

import pandas as pd
import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.columns import ColumnDoubt
from hf_bert_blend.io.options import ReadOptions
from hf_bert_blend.io.reading import read_like

from ...files import FAULTS, ROWS, read, saved, with_labels
from .exports.make import ONE, SEVERAL


def annotation(*choices, control="fault", **more):
    return {"result": [{"from_name": control, "type": "choices", "value": {"choices": list(choices)}}], **more}


def task(text, *annotations):
    return {"id": 1, "data": {"note": text}, "annotations": annotations, "predictions": [annotation("a guess")]}


TASKS = [task(row["text"], annotation(row["label"])) for row in ROWS]
FLAT = [
    {"id": n, "annotator": n % 2, "annotation_id": n, "text": r["text"], "fault": r["label"]}
    for n, r in enumerate(ROWS)
]
CATS = [{name: float(name == row["label"]) for name in FAULTS} for row in ROWS]
EXPORTS = {
    "Label Studio": TASKS,
    "Label Studio, JSON-MIN": FLAT,
    "doccano": [{"id": 1, "text": row["text"], "label": [row["label"]], "Comments": []} for row in ROWS],
    "doccano, early": [{"id": 1, "data": row["text"], "label": [row["label"]]} for row in ROWS],
    "doccano, intents": [{"id": 1, "text": r["text"], "cats": [r["label"]], "entities": []} for r in ROWS],
    "Argilla, feedback": [
        {
            "text": r["text"],
            "fault": [{"user_id": "a", "value": r["label"], "status": "submitted"}],
            "fault-suggestion": "x",
        }
        for r in ROWS
    ],
    "Argilla, early": [
        {"text": r["text"], "prediction": [{"label": "x"}], "annotation": r["label"], "annotation_agent": "a"}
        for r in ROWS
    ],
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


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("exports").glob("[a-z]*.*.*")), ids=lambda p: p.name)
def test_what_the_tools_themselves_write(path):
    """Several annotators, a tie, an untouched text, an imported `label` and a model's suggestions, in every format."""
    kind, labels = path.name.split(".")[1], ["damp", "draught", "pests"] * 2
    several = [*((label,) for label in labels), ("damp", "pests")]
    expected = {
        "one": labels,
        "rating": [str(len(label)) for label in labels],
        "several": several,
        "taxonomy": [tuple(f"house > {label}" for label in row) for row in several],
    }[kind]
    rows, texts = read_dataset(path), list(ONE if kind in ("one", "rating") else SEVERAL)
    assert (rows.labels, rows.texts(), list(rows.unlabelled)) == (expected, texts[:3] + texts[5:], texts[3:5])
    assert not rows.doubts and any("1 stay undecided" in note for note in rows.notes)


def test_label_studio_csv_that_does_not_say_which_column_was_imported(tmp_path):
    frame = pd.DataFrame(FLAT).assign(label=["old", "older"] * 18, channel=["mail", "chat"] * 18).sort_index(axis=1)
    with pytest.raises(ColumnDoubt, match="(?s)fault.*label"):
        read(tmp_path, frame.to_csv(index=False))
    assert list(read(tmp_path, frame.to_csv(index=False), label="fault")) == ROWS
    assert list(read(tmp_path, frame.drop(columns="label").to_csv(index=False))) == ROWS
    rows = read(tmp_path, frame.rename(columns={"fault": "sentiment"}).to_csv(index=False))
    assert list(rows) == ROWS and "taken for theirs" in rows.doubts[0]


def test_argilla_with_suggestions_alone_has_no_labels(export):
    rows = [{"id": r["text"], "status": "pending", "text": r["text"], "label.suggestion": r["label"]} for r in ROWS]
    with pytest.raises(BertBlendError, match="no row with both"):
        export(rows)


def test_prodigy_tasks_of_one_text_are_merged(export):
    answers = {"wet and cold": "AAR", "only mice": "RRA", "all is well": "RRR", "half done": "R", "wet": "A"}
    tasks = [
        {"text": text, "label": label, "answer": {"A": "accept", "R": "reject"}[answer]}
        for text, given in answers.items()
        for label, answer in zip(FAULTS, given, strict=False)
    ]
    rows = export(tasks)
    assert (rows.labels, list(rows.unlabelled)) == ([("damp", "draught"), ("pests",), (), ("damp",)], ["half done"])


def test_doccano_texts_that_someone_else_labelled_erase_nothing(tmp_path):
    def of_user(person):
        labels = [[row["label"], "soon"][: 1 + n % 3 // 2] * (n % 2 == person) for n, row in enumerate(ROWS)]
        items = [row | {"id": n, "label": labels[n], "Comments": []} for n, row in enumerate(ROWS)]
        return saved(tmp_path / f"user{person}.json", json.dumps(items))

    rows = read_dataset([of_user(0), of_user(1)])
    assert (len(rows), rows.label_counts()) == (36, {"damp": 12, "draught": 12, "pests": 12, "soon": 12})


def test_early_doccano_has_a_mark_for_each_person(export, tmp_path):
    marks = {"wet wall": [(4, 1), (5, 2), (4, 3)], "cold hall": [(5, 1)], "not done": []}
    items = [
        {"id": n, "text": text, "annotations": [{"label": label, "user": user} for label, user in found]}
        for n, (text, found) in enumerate(marks.items())
    ]
    flat = [f"{item['id']},{item['text']},{m['label']},{m['user']}" for item in items for m in item["annotations"]]
    assert export(items).labels == read(tmp_path, "\n".join(["id,text,label,user", *flat])).labels == ["4", "5"]


def test_tables_that_only_look_like_doccano(export, tmp_path):
    items = [{"id": n, "text": f"remark {n}", "label": label} for n, label in enumerate([["a", "b"], ["a"], []])]
    assert read_dataset(items).labels == [("a", "b"), ("a",), ()]
    assert "rename `label`" in export(items).doubts[0]
    assert export([item | {"label": [1, 0, 1]} for item in items]).labels == [("0", "2")] * 3
    content = "id,text,label,Comments\n1,wet and cold,a|b,\n2,wet wall,a,\n3,cold hall,b,\n"
    assert read(tmp_path, content).labels == [("a", "b"), ("a",), ("b",)]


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
        export([FLAT[0] | {"id": 99, "fault": both}, *FLAT]),
        read(tmp_path, pd.DataFrame([FLAT[0] | {"id": 99, "fault": json.dumps(both)}, *FLAT]).to_csv(index=False)),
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
    assert "Only 1 text(s) have several" in several.doubts[0]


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
