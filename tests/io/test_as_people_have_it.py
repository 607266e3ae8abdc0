"""Labels as forms, trackers, spreadsheets and machines write them."""

import random
import re

import pandas as pd
import pytest

from hf_bert_blend import BertBlendError, Labeller, TextClassifier, evaluate, read_dataset, train
from hf_bert_blend.auto.candidates import script_of
from hf_bert_blend.io.machine_rows import read_machine_rows
from hf_bert_blend.io.options import ReadOptions

from .. import tiny
from ..files import read

ROWS = tiny.tickets(90)
TEXTS = [row["text"] for row in ROWS]
SPELLINGS = ["{}", "{} ", "\xa0{}", "{}\u200b", "\ufeff{}", "{}\u200e\n"]
UNTIDY = [SPELLINGS[at // 3 % 6].format(row["label"]) for at, row in enumerate(ROWS)]


def with_cells(tmp_path, cells, **options):
    rows = [{"text": text, "tags": cell} for text, cell in zip(TEXTS, cells, strict=False)]
    return read_dataset(tiny.write_csv(tmp_path / "rows.csv", rows), **options)


def test_labels_are_cleaned_alike_on_every_way_in(encoder, tmp_path):
    names = list(tiny.TOPICS)
    classifier = TextClassifier(encoder=encoder, epochs=0)
    for labels in (UNTIDY, pd.Series(UNTIDY), [[label] for label in UNTIDY], [{label: 1.0} for label in UNTIDY]):
        assert classifier.fit(TEXTS, labels).classes_.tolist() == names
    assert classifier.score(TEXTS, UNTIDY) == classifier.score(TEXTS, [row["label"] for row in ROWS]) > 0.9
    assert with_cells(tmp_path, UNTIDY).label_names == names
    with Labeller.open(tmp_path / "project", TEXTS, encoder=encoder, names=UNTIDY[3:9]) as labeller:
        for row, label in enumerate(UNTIDY[:18], 1):
            labeller.answer(row, label)
        assert labeller.labels == dict.fromkeys(names, 6)


def test_score_reads_labels_as_the_model_was_told_to(encoder):
    labels = [row["label"] for row in ROWS]
    classifier = TextClassifier(encoder=encoder, epochs=0, rename={"login": "billing"}).fit(TEXTS, labels)
    assert classifier.score(TEXTS, labels) == evaluate(classifier.predictor_, ROWS)["metrics"]["accuracy"] > 0.9


@pytest.mark.parametrize("option", ["Billing (tax, fees)", "Billing, tax and fees", "账单（税, 费）"])
def test_a_forms_option_may_hold_its_separator(tmp_path, option):
    chosen = [[option], ["Login"], ["Parcel"], ["Login", option], [option, "Parcel"], ["Login", "Parcel"]] * 3
    rows = with_cells(tmp_path, map(", ".join, chosen))
    assert rows.labels == [tuple(sorted(labels)) for labels in chosen]


def test_labels_on_lines_are_several_and_those_between_spaces_are_asked_about(tmp_path):
    chosen = [("late",), ("rude",), ("late", "vip"), ("late", "rude"), ("rude", "vip"), ("late", "rude", "vip")]
    assert with_cells(tmp_path, map("\n".join, chosen)).labels == chosen
    with pytest.raises(BertBlendError, match="one label or several"):
        with_cells(tmp_path, map(" ".join, chosen))
    assert with_cells(tmp_path, map(" ".join, chosen), task="multi_label").labels == chosen
    assert len(with_cells(tmp_path, map(" ".join, chosen), task="single_label").label_names) == 6


def test_a_row_for_each_label_of_a_text(encoder, tmp_path):
    tagged = {row["text"]: sorted(row["labels"]) for row in tiny.tagged_tickets(60)}
    path = tiny.write_csv(tmp_path / "long.csv", [{"text": t, "label": name} for t in tagged for name in tagged[t]])
    assert {row["text"]: row["label"] for row in read_dataset(path, task="multi_label")} == tagged
    with pytest.raises(BertBlendError, match="task='multi_label'"):
        train(path, tmp_path / "model", encoder=encoder, verbose=False)


@pytest.mark.parametrize("options", [{}, {"label": "Labels"}])
def test_a_heading_that_is_repeated_for_each_label(tmp_path, options):
    chosen = [("late",), ("rude", "vip"), ("late", "rude", "vip"), ("vip",)]
    lines = [",".join([text, "Task", *labels, "", ""][:5]) for text, labels in zip(TEXTS, chosen, strict=False)]
    assert read(tmp_path, "\n".join(["Summary,Type,Labels,Labels,Labels", *lines]), **options).labels == chosen
    assert read_dataset(pd.read_csv(tmp_path / "data.csv")).labels == chosen


def test_a_labelled_by_of_the_users_own(encoder, tmp_path):
    def marked(*values):
        return [row | {"labelled_by": values[at % len(values)]} for at, row in enumerate(ROWS)]

    assert len(read_dataset(marked("")).fair()) == len(read_dataset(marked("ann", "bo"), people="all").fair()) == 90
    for values in (("human", "gpt-4o"), ("person", "model")):
        with pytest.raises(BertBlendError, match=f"people='{values[0]}'"):
            read_dataset(marked(*values))
    path = tiny.write_csv(tmp_path / "rows.csv", marked("Human", "gpt-4o"))
    results = train(path, tmp_path / "m", encoder=encoder, epochs=0, people="human", machine_labels=path, verbose=False)
    assert (results["rows"]["test"], results["machine_labels"]["given"]) == (45, 45)


def test_a_machines_answer_is_a_label_by_what_it_names_or_by_its_rows():
    people = read_dataset([row for row in ROWS if row["label"] != "login"])
    generator = random.Random(0)
    wordings = ["{}", "Sure! The best label here is {}.", "{}\n\nReason: see its wording.", "**{}**"]
    pool = tiny.tickets(240, seed=4)
    answers = {
        row["text"]: "Sorry, unable to log in"
        if row["label"] == "login"
        else generator.choice(wordings).format(row["label"])
        for row in pool
    }
    strays = dict(
        zip(generator.sample(list(answers), 45), ["Cannot determine", "-1", "billing or delivery"] * 15, strict=True)
    )
    machine = [{"text": text, "label": label} for text, label in (answers | strays).items()]
    found = read_machine_rows(machine, ReadOptions(), people)
    truth = {row["text"]: row["label"].replace("login", "Sorry, unable to log in") for row in pool}
    assert {row["text"]: row["label"] for row in found.usable} == {t: truth[t] for t in truth if t not in strays}
    assert re.match(r"4\d machine labels are left out.*'Cannot determine'", found.cautions[-1].text)


def test_machine_labels_that_name_none_of_the_peoples_get_a_clear_error(encoder):
    machine = [row["text"] for row in tiny.tickets(60, seed=4)], [f"LABEL_{at % 3}" for at in range(60)]
    with pytest.raises(BertBlendError, match="none is among the people's"):
        TextClassifier(encoder=encoder, epochs=0).fit(TEXTS, [row["label"] for row in ROWS], machine_labels=machine)


def test_a_majority_decides_and_a_label_that_is_lost_is_named(encoder, tmp_path):
    repeats = [("hello", "rare")] + [("Hello", "greeting")] * 9 + [("thanks", "kind"), ("thanks", "polite")]
    rows = ROWS + [{"text": text, "label": label} for text, label in repeats]
    results = train(rows, tmp_path, encoder=encoder, epochs=0, verbose=False)
    assert set(results["labels"]) == {*tiny.TOPICS, "greeting"} and results["rows"]["conflicting"] == 3
    assert any("no row of 'kind', 'polite', 'rare'" in caution for caution in results["cautions"])


def test_numbers_and_emoji_are_texts(tmp_path):
    assert read(tmp_path, "text,label\n1097,small\n753187,big\n").texts() == ["1097", "753187"]
    assert [script_of(texts) for texts in (["😁✨", "👎"], ["thanks so much for it 😁"])] == ["multilingual", "en"]


def test_tags_that_never_stand_alone_are_still_asked_about():
    cells = [f"{kind} {tags}".strip() for kind in ("bill", "post", "swap") for tags in ("", "late", "vip", "late vip")]
    rows = [{"text": f"text {number}", "label": cell} for number, cell in enumerate(cells * 4)]
    with pytest.raises(BertBlendError, match="one label or several"):
        read_dataset(rows)
    assert read_dataset(rows, task="multi_label").label_names == ["bill", "late", "post", "swap", "vip"]
    grades = [f"{how} {what}".strip() for how in ("", "very", "a little") for what in ("good", "bad")]
    assert len(read_dataset([row | {"label": grades[at % 6]} for at, row in enumerate(rows)]).label_names) == 6


def test_a_separator_that_is_left_at_the_end_makes_no_label():
    rows = [{"text": f"text {number}", "label": cell} for number, cell in enumerate(["bill", "post", "bill;"] * 4)]
    assert read_dataset(rows).label_counts() == {"bill": 8, "post": 4}


@pytest.mark.parametrize("other", [", ", " / "])
def test_two_separators_in_one_column_are_named(other):
    cells = ["bill", "post", "swap", "bill; post", "swap; bill", f"post{other}swap", f"bill{other}post"]
    rows = read_dataset([{"text": f"text {number}", "label": cell} for number, cell in enumerate(cells * 4)])
    assert any(f"'{other.strip()}' seems to join some" in doubt for doubt in rows.doubts)
