"""Machine labels train the model as far as people's rows bear them out, and never score it."""

import html
import random

import numpy as np
import pandas as pd
import pytest
import torch

from hf_bert_blend import BertBlendError, TextClassifier, read_dataset, review, train
from hf_bert_blend.auto.machine_labels import machine_members
from hf_bert_blend.io.machine_rows import read_machine_rows
from hf_bert_blend.io.options import ReadOptions
from hf_bert_blend.training.linear_probe import fit_probe
from hf_bert_blend.training.objectives import SingleLabel
from hf_bert_blend.training.targets import Targets

from .. import tiny

ROWS = tiny.tickets(1000)
PEOPLE, POOL, NEW = ROWS[:36], ROWS[100:700], ROWS[700:]
NEXT = {"billing": "delivery", "delivery": "login", "login": "billing"}


def relabelled(rows, rule):
    generator = random.Random(0)
    return [{"text": row["text"], "label": rule(row["label"], generator)} for row in rows]


def right(classifier):
    return classifier.score([row["text"] for row in NEW], [row["label"] for row in NEW])


@pytest.fixture(scope="module")
def alone(encoder):
    return right(TextClassifier(encoder=encoder, epochs=0).fit(PEOPLE))


def test_good_labels_lift_the_model_and_are_measured_where_people_labelled_too(encoder, alone):
    machine = POOL + relabelled(PEOPLE[:9], lambda label, _: NEXT[label]) + PEOPLE[9:]
    classifier = TextClassifier(encoder=encoder, epochs=0).fit(PEOPLE, machine_labels=machine)
    results = classifier.results_
    found = results["machine_labels"]
    assert right(classifier) > alone + 0.01
    assert (found["given"], found["used"], found["rows"]) == (636, 600, 36) and found["weight"] > 0.5
    assert found["metrics"]["accuracy"] == 0.75 and found["model_metrics"] == results["metrics"]
    assert results["rows"]["test"] == results["rows"]["train"] == 36 and results["unlabelled"]["used"] == 0


def test_labels_that_are_wrong_in_a_pattern_are_mended(encoder, alone):
    swapped = relabelled(POOL, lambda label, _: {"billing": "login", "login": "billing"}.get(label, label))
    classifier = TextClassifier(encoder=encoder, epochs=0).fit(PEOPLE, machine_labels=swapped)
    assert right(classifier) > alone + 0.02 and classifier.results_["machine_labels"]["taught_alone"] < 0.5


def test_the_report_names_the_machines_commonest_mistake(encoder, tmp_path):
    machine = relabelled(POOL[:100] + PEOPLE, lambda label, _: {"billing": "login"}.get(label, label))
    results = train(PEOPLE, tmp_path / "m", encoder=encoder, epochs=0, machine_labels=machine, verbose=False)
    assert results["machine_labels"]["commonest_mistake"] == {"label": "billing", "given": "login", "rows": 12}
    page = html.unescape((tmp_path / "m/report/index.html").read_text())
    assert "commonest mistake is 'login' for 'billing', on 12 rows" in page


def test_random_labels_do_no_harm(encoder, alone):
    coins = relabelled(POOL, lambda _, generator: generator.choice(list(NEXT)))
    classifier = TextClassifier(encoder=encoder, epochs=0).fit(PEOPLE, machine_labels=coins)
    assert right(classifier) > alone - 0.03 and not classifier.results_["machine_labels"]["weight"]


def test_a_machine_that_copied_the_peoples_rows_does_not_flatter_the_score(encoder):
    coins = relabelled(ROWS[:500], lambda _, generator: generator.choice(list(NEXT)))
    results = TextClassifier(encoder=encoder, epochs=0).fit(coins[:150], machine_labels=coins).results_
    assert results["machine_labels"]["metrics"]["accuracy"] == 1 and results["metrics"]["accuracy"] < 0.45


def test_the_command_learns_a_label_that_only_the_machine_gave_and_drops_its_chatter(encoder, tmp_path, command):
    people = [row for row in ROWS[:60] if row["label"] != "login"]
    machine = [row | {"label": row["label"].title()} for row in POOL] + [{"text": "hello", "label": "Sorry, I cannot"}]
    files = [tmp_path / name for name in ("people.csv", "first.csv", "second.csv")]
    for path, rows in zip(files, (people, machine[:300], machine[300:]), strict=True):
        tiny.write_csv(path, rows)
    options = ["--machine-labels", files[1], "--machine-labels", files[2], "--encoder", encoder, "--epochs", 0]
    done = command("train", files[0], "-o", tmp_path / "model", *options)
    assert done.status == 0, done.err
    assert "Only the machine gave 'Login'" in done.out and "'Sorry, I cannot'" in done.out
    assert "run the machine on them too" in done.out
    assert "600 machine labels" in (tmp_path / "model/report/index.html").read_text()
    classifier = TextClassifier.from_pretrained(tmp_path / "model")
    assert list(classifier.classes_) == ["billing", "delivery", "Login"]
    predicted = classifier.predict([row["text"] for row in NEW])
    assert np.mean([label.lower() == row["label"] for label, row in zip(predicted, NEW, strict=True)]) > 0.9


@pytest.mark.parametrize("make", [tiny.tagged_tickets, tiny.slow(tiny.priced_pairs)])
def test_several_labels_and_numbers_gain_too(encoder, make):
    rows = make(700)
    options = {"test": rows[500:]}
    people = TextClassifier(encoder=encoder, epochs=0).fit(rows[:30], **options).results_
    both = TextClassifier(encoder=encoder, epochs=0).fit(rows[:30], machine_labels=rows[30:], **options).results_
    metric = "spearman" if "spearman" in both["metrics"] else "macro_f1"
    assert both["metrics"][metric] > people["metrics"][metric] + 0.02
    assert both["machine_labels"]["metrics"][metric] == pytest.approx(1)


@pytest.mark.slow
def test_a_fine_tuned_model_learns_from_them_and_is_scored_on_peoples_rows(encoder):
    pair = [row["text"] for row in POOL[:200]], [row["label"] for row in POOL[:200]]
    classifier = TextClassifier(encoder=encoder, head="pooler", epochs=12, learning_rate=2e-3)
    results = classifier.fit(PEOPLE, machine_labels=pair).results_
    assert results["settings"]["steps"] > 100 and results["rows"]["test"] <= 36 and right(classifier) > 0.9


@pytest.mark.parametrize(
    ("machine", "cause"),
    [(PEOPLE, "0 machine labels on texts that no person"), (relabelled(POOL, lambda label, _: label[0]), "Spell them")],
)
def test_labels_that_cannot_be_used_are_refused_with_the_cause(encoder, tmp_path, machine, cause):
    with pytest.raises(BertBlendError, match=cause):
        train(PEOPLE, tmp_path / "model", machine_labels=machine, encoder=encoder, verbose=False)


def test_a_column_beside_the_peoples_is_named_and_an_llms_spellings_and_apologies_make_no_labels(encoder, tmp_path):
    spellings = ["{}".format, "Intent: {}".format, "**{}**.".format, lambda _: "Sorry, I cannot tell."]
    rows = [
        {
            "text": row["text"],
            "label": f"{row['label']}_desk" if at < 36 else "",
            "llm": spellings[at % 4](f"{row['label']}-desk"),
        }
        for at, row in enumerate(ROWS[:200])
    ]
    options = {"encoder": encoder, "epochs": 0}
    sheet = tiny.write_csv(tmp_path / "sheet.csv", rows)
    frame = pd.read_csv(sheet)
    for results in (
        train(sheet, tmp_path / "model", machine_labels="llm", verbose=False, **options),
        TextClassifier(**options).fit(frame, "label", machine_labels="llm").results_,
        TextClassifier(**options).fit(frame, "label", machine_labels=(frame, "llm")).results_,
    ):
        found = results["machine_labels"]
        assert len(results["labels"]) == 3 and (found["used"], found["metrics"]["accuracy"]) == (123, 0.75)
        assert any(caution.startswith("41 machine labels are left out") for caution in results["cautions"])


@pytest.mark.parametrize("name", ["Unable to verify identity", "无法登录", "Cannot determine"])
def test_an_answer_becomes_a_label_by_its_rows_and_not_by_its_words(name):
    people = read_dataset([row for row in PEOPLE if row["label"] != "login"])
    of_one_kind = relabelled(POOL, lambda label, _: name if label == "login" else label)
    others = [row for row in POOL if row["label"] != "login"]
    of_any_kind = [row | {"label": name} if at % 5 == 0 else row for at, row in enumerate(others)]
    assert name in read_machine_rows(of_one_kind, ReadOptions(), people).usable.label_names
    unsure = [row | {"label": name} if at % 5 and row["label"] == "billing" else row for at, row in enumerate(others)]
    for machine in (of_any_kind, unsure):
        assert name not in read_machine_rows(machine, ReadOptions(), people).usable.label_names
    twins = [row | {"label": "again"} if at % 2 and row["label"] == name else row for at, row in enumerate(of_one_kind)]
    assert name in read_machine_rows(twins, ReadOptions(), people).usable.label_names


def test_a_sentence_that_denies_a_label_is_not_that_label():
    wordings = {"billing": ["billing", "It is billing."], "delivery": ["delivery"], "login": ["This is not billing."]}
    machine = [row | {"label": wordings[row["label"]][at % 2 - 1]} for at, row in enumerate(POOL)]
    counts = read_machine_rows(machine, ReadOptions(), read_dataset(PEOPLE)).usable.label_counts()
    assert counts == {name: sum(row["label"] == name for row in POOL) for name in ("billing", "delivery")}


def test_a_machine_and_people_that_each_know_half_of_the_answer_beat_either():
    generator = torch.Generator().manual_seed(0)
    centres, labels = torch.randn(40, 32, generator=generator), torch.arange(2600) % 40
    layers = (centres[labels] + 1.2 * torch.randn(2600, 32, generator=generator))[:, None, None].repeat(1, 1, 2, 1)
    guesses = torch.where(labels < 20, labels, torch.randint(20, 40, (2600,), generator=generator))
    people, pool, new = slice(120), slice(120, 1120), slice(1120, None)
    alone = fit_probe(layers[pool].clone(), Targets.of(torch.eye(40)[guesses[pool]]), SingleLabel())
    targets = Targets.of(torch.eye(40)[labels[people]])
    machine = machine_members(alone, alone(layers[people]), targets, SingleLabel())
    own, both = (fit_probe(layers[people].clone(), targets, SingleLabel(), members) for members in ({}, machine))
    scores = [float((probe(layers[new]).argmax(1) == labels[new]).float().mean()) for probe in (alone, own, both)]
    assert scores[2] > max(scores[:2]) + 0.02


def test_two_rows_are_enough_to_keep_labels_that_are_all_right(encoder):
    pool = [row for row in POOL if row["label"] != "login"]
    people = list({row["label"]: row for row in PEOPLE if row["label"] != "login"}.values())
    assert (
        TextClassifier(encoder=encoder, epochs=0).fit(people, machine_labels=pool).results_["machine_labels"]["weight"]
    )


@pytest.mark.parametrize("suffix", [".csv", tiny.slow(".xlsx")])
def test_a_sheet_made_from_the_machines_file_gives_only_its_corrections_as_peoples(encoder, tmp_path, suffix):
    people, machine, sheet = tmp_path / "people.csv", tmp_path / "machine.csv", tmp_path / f"sheet{suffix}"
    tiny.write_csv(people, PEOPLE)
    tiny.write_csv(machine, POOL[:100] + relabelled(PEOPLE, lambda label, _: NEXT[label]))
    settings = {"encoder": encoder, "epochs": 0, "machine_labels": machine, "verbose": False}
    train(people, tmp_path / "first", **settings)
    review(tmp_path / "first", machine, sheet, rows=10, verbose=False)
    frame = pd.read_csv(sheet) if suffix == ".csv" else pd.read_excel(sheet, engine="openpyxl")
    frame["corrected_label"] = frame["label"].where(frame["review_order"].notna())
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(sheet, index=False)
    results = train([people, sheet], tmp_path / "second", **settings)
    assert (results["rows"]["train"], results["machine_labels"]["used"]) == (46, 90)
    assert results["machine_labels"]["metrics"]["accuracy"] < 0.3
