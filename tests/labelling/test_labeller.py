import openpyxl
import pandas as pd
import pytest

from hf_bert_blend import BertBlendError, Labeller, Predictor, calibrate, evaluate, read_dataset, train
from hf_bert_blend.labelling.app import create_labelling_app

from .. import seams
from ..files import lines_of, saved_sheet, sheet_of
from ..server.running import running
from ..tiny import FILLER, TOPICS, encoders_held, tagged_tickets, tickets, write_csv
from .conftest import ROWS, TRUTH, answer, write_inbox

NEW = tickets(400)[300:]


def accuracy(labeller, rows=NEW):
    found = labeller.predict([row["text"] for row in rows])
    return sum(label == row["label"] for label, row in zip(found, rows, strict=True)) / len(rows)


def test_it_learns_as_it_is_answered_and_its_interval_holds_the_truth(labeller):
    assert [labeller.status()[key] for key in ("answers", "accuracy", "interval")] == [0, None, None]
    first = labeller.next(10)
    assert first == labeller.next(10) and {question["suggestion"] for question in first} == {None}
    assert all(ROWS[question["row"] - 2]["text"] == question["text"] for question in first)
    asked = answer(labeller, 100)
    status = labeller.status()
    assert len({question["row"] for question in asked}) == status["answers"] == 100
    assert sum(question["reason"].startswith("Random") for question in asked) == status["random"] == 20
    assert status["interval"][0] <= accuracy(labeller) <= status["interval"][1] and accuracy(labeller) > 0.8
    (question,) = labeller.next()
    assert question["suggestion"] == question["choices"][0] and set(question["choices"]) == set(TOPICS)
    assert labeller.predict([" ", asked[0]["text"].upper()]) == [None, TRUTH[asked[0]["text"]]]


def test_coin_flips_score_as_coin_flips_and_route_nothing(labeller):
    flips = {text: "ab"[len(text) * at % 7 % 2] for at, text in enumerate(TRUTH)}
    for question in labeller.next(150, random=True):
        labeller.answer(question["row"], flips[question["text"]])
    status = labeller.status()
    assert status["random"] == 150 and status["accuracy"] < 0.72 and status["routed"] is None


def test_a_rare_label_does_not_swallow_the_common_one(tmp_path, encoder):
    rows = [row for at, row in enumerate(tickets(900)) if row["label"] != "billing" or at % 30 == 0]
    truth = {row["text"]: "rare" if row["label"] == "billing" else "usual" for row in rows}
    with Labeller.open(tmp_path / "project", list(truth), encoder=encoder) as labeller:
        answer(labeller, 80, truth)
        assert 0.02 < labeller.predict(list(truth)).count("rare") / len(truth) < 0.12


def test_every_text_is_asked_once_even_beyond_the_pool(tmp_path, encoder, monkeypatch):
    seams.change(monkeypatch, "rows of the labelling pool", 20)
    texts = list(TRUTH)[:45]
    with Labeller.open(tmp_path / "project", [*texts, "", texts[0].upper()], encoder=encoder) as labeller:
        asked = answer(labeller, 15) + labeller.next(100)
        assert sorted(question["text"] for question in asked) == sorted(texts)
        labeller.answer(47, "copy")
        assert labeller.predict(texts[:1]) == ["copy"]
        with pytest.raises(BertBlendError, match="no text on row 46"):
            labeller.answer(46, "billing")


def test_texts_are_asked_and_answered_while_the_encoder_is_still_loading(tmp_path, encoder, monkeypatch):
    monkeypatch.setenv("BERT_BLEND_CACHE", "off")
    with encoders_held() as release, Labeller.open(tmp_path / "project", list(TRUTH), encoder=encoder) as labeller:
        asked = labeller.next(10) + answer(labeller, 12, wait=False)
        assert {question["reason"][:6] for question in asked} == {"Random"} and labeller.progress()["read"] == 0
        release.set()
        assert labeller.next()[0]["suggestion"] in TOPICS


def test_an_encoder_that_fails_is_named_and_answers_go_on(tmp_path, encoder):
    with Labeller.open(tmp_path / "project", [f"Привет {word}" for word in ["жз", "ик", "лм"]], encoder=encoder) as own:
        with pytest.raises(BertBlendError, match="does not fit this text"):
            own.next(20)
        own.answer(own.next(wait=False)[0]["row"], "привет")
        assert "does not fit" in own.progress()["failure"] and own.answers == 1


def test_names_give_suggestions_from_the_start_and_do_not_come_back_once_renamed(tmp_path, inbox, encoder):
    names = {name: " ".join(words) for name, words in TOPICS.items()}
    with Labeller.open(tmp_path / "project", inbox, names=names, encoder=encoder) as labeller:
        assert labeller.next()[0]["suggestion"] in names and accuracy(labeller) > 0.6
        labeller.rename("login", "access")
    with Labeller.open(tmp_path / "project", inbox, names=names) as labeller:
        assert list(labeller.labels) == ["billing", "delivery", "access"] and labeller.files == ["inbox.csv"]


def test_a_files_labels_are_answers_but_a_column_that_merely_follows_the_text_is_not(tmp_path, encoder):
    frame = pd.DataFrame(
        [{"text": r["text"], "category": r["label"] if at < 60 else None} for at, r in enumerate(ROWS)]
    )
    with Labeller.open(tmp_path / "first", frame, encoder=encoder) as labeller:
        status = labeller.status()
        assert status["answers"] == 60 and status["random"] < 5 and status["accuracy"] is None
        labeller.export(tmp_path / "out.csv")
    assert [row["labelled_by"][:5] for row in lines_of(tmp_path / "out.csv")] == ["perso"] * 60 + ["model"] * 240
    path = write_csv(tmp_path / "desk.csv", [{"text": row["text"], "desk": row["label"]} for row in ROWS])
    with Labeller.open(tmp_path / "second", path, encoder=encoder) as labeller:
        assert labeller.answers == 0
    with Labeller.open(tmp_path / "second", path, label="desk") as labeller:
        assert labeller.labels == dict.fromkeys(TOPICS, 100)


@pytest.mark.parametrize(
    "step",
    [
        lambda own: own.answer(2, "new"),
        lambda own: own.answer(2, ["billing", "login"]),
        lambda own: own.skip(own.next()[0]["row"]),
        lambda own: own.accept(range(2, 100), "bulk"),
        lambda own: own.rename("login", "access"),
        lambda own: own.rename("login", "billing"),
        lambda own: own.split("login", ["password", "locked"]),
        lambda own: own.delete("login"),
        lambda own: own.name_group(own.groups()[0]["id"], "grouped"),
        lambda own: own.merge_groups([group["id"] for group in own.groups()[:2]]),
        lambda own: own.split_group(own.groups()[0]["id"]),
        lambda own: own.skip_group(own.groups()[0]["id"]),
    ],
)
def test_every_step_is_undone_whole_in_a_later_sitting(labeller, step):
    def state(own):
        return list(own.labels.items()), own.predict(["refund"]), own.groups(), own.search(count=None), own.status()

    answer(labeller, 15)
    before = state(labeller)
    step(labeller)
    assert state(labeller) != before or labeller.last_change()[1].startswith("Skipped")
    with Labeller.open(labeller.path) as later:
        assert later.undo() and later.last_change()[1].startswith("Gave")
    assert state(labeller) == before


def test_steps_are_redone_in_order_and_an_undone_answer_is_asked_first(labeller):
    asked = answer(labeller, 5)
    before = labeller.search(count=None)
    undone = [labeller.undo() for _ in range(3)]
    assert labeller.next()[0]["row"] == asked[2]["row"]
    assert [labeller.redo() for _ in range(4)] == [*undone[::-1], None] and labeller.search(count=None) == before
    labeller.undo()
    labeller.answer(asked[0]["row"], "other")
    assert labeller.redo() is None


def test_a_split_labels_rows_are_asked_again_and_do_not_score_until_then(labeller):
    asked = answer(labeller, 60, {text: "billing" if label == "billing" else "other" for text, label in TRUTH.items()})
    others = {question["row"] for question in asked if TRUTH[question["text"]] != "billing"}
    labeller.split("other", ["parcel courier", "password locked"])
    assert labeller.status()["unread"] == len(others) == 60 - labeller.answers
    assert {question["row"] for question in labeller.next(len(others))} == others


def test_unread_labels_teach_but_never_score_or_overrule_a_person(labeller):
    labeller.answer(2, "mine")
    for topic, words in TOPICS.items():
        found = labeller.search(words[0].upper(), count=None)
        assert len(found) == sum(words[0] in text for text in TRUTH)
        labeller.accept([2, *(row["row"] for row in found)], topic)
    status = labeller.status()
    assert (status["answers"], status["accuracy"]) == (1, None) and status["unread"] > 60
    assert labeller.predict([ROWS[0]["text"]]) == ["mine"] and accuracy(labeller) > 0.6
    assert labeller.search(ROWS[7]["text"], by_meaning=True)[0]["row"] == 9


def test_answers_outweigh_many_unread_labels_that_are_wrong(labeller):
    wrong = dict(zip(TOPICS, [*TOPICS][1:] + [*TOPICS][:1], strict=True))
    for topic in TOPICS:
        labeller.accept([at + 2 for at, row in enumerate(ROWS) if row["label"] == topic], wrong[topic])
    answer(labeller, 60)
    assert accuracy(labeller) > 0.75


def test_groups_cover_the_rows_and_a_name_can_be_changed(labeller):
    groups = labeller.groups()
    assert sum(group["size"] for group in groups) == 300 and all(g["keywords"] and g["examples"] for g in groups)
    labeller.name_group(groups[0]["id"], "first")
    labeller.name_group(groups[0]["id"], "second")
    given = [row["labels"] for row in labeller.search(count=None) if row["labels"]]
    assert {*map(tuple, given)} == {("second",)} and labeller.status()["unread"] == groups[0]["size"]
    labeller.regroup()
    assert sum(group["size"] for group in labeller.groups()) == 300
    labeller.split_group(groups[0]["id"])
    assert labeller.status()["unread"] == 0
    with pytest.raises(BertBlendError, match="no longer there"):
        labeller.name_group(groups[0]["id"], "late")


def test_a_slip_is_shown_beside_the_answer_that_it_disagrees_with(labeller):
    for at, row in enumerate(ROWS[:200]):
        labeller.answer(at + 2, "login" if at == 0 else row["label"])
    slip, other = next(pair for pair in labeller.disagreements(5) if pair[0]["row"] == 2)
    assert (slip["labels"], other["labels"]) == (["login"], ["billing"])
    labeller.answer(2, "login")
    assert all(first["row"] != 2 for first, _ in labeller.disagreements())


def test_the_export_is_her_workbook_with_two_columns_and_trains_only_on_her_answers(tmp_path, encoder):
    grid = [["Message", "Note"], *([row["text"], at] for at, row in enumerate(ROWS)), [None, "no text"]]
    source = saved_sheet(tmp_path / "inbox.xlsx", sheet_of(grid))
    truth = {text: label.replace("login", "=login()") for text, label in TRUTH.items()}
    with Labeller.open(tmp_path / "project", source, encoder=encoder) as labeller:
        asked = answer(labeller, 50, truth)
        labeller.answer(asked[-1]["row"], "odd")
        unread = labeller.accept(range(2, 12), "bulk")
        labeller.export(tmp_path / "out.xlsx")
        drawn = labeller.status()["random"]
        for kept in (labeller.path, source):
            with pytest.raises(BertBlendError, match="never overwritten"):
                labeller.export(kept)
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    header, *rows = sheet.values
    assert [list(row[:2]) for row in (header, *rows)] == grid and header[2:] == ("final_label", "labelled_by")
    assert rows[asked[-1]["row"] - 2][2] == "odd" and rows[-1][2:] == (None, None)
    assert [row[3] for row in rows].count("accepted unread") == unread
    assert {cell.data_type for cell in sheet["C"] if cell.value == "=login()"} == {"s"}
    for read in map(read_dataset, (tmp_path / "out.xlsx", tmp_path / "project")):
        assert (len(read), len(read.fair()), len(read.unlabelled)) == (50, drawn, 250)


def test_several_labels_a_text(tmp_path, encoder):
    truth = {row["text"]: sorted(row["labels"]) for row in tagged_tickets(400)}
    with Labeller.open(tmp_path / "project", list(truth), task="multi_label", encoder=encoder) as labeller:
        answer(labeller, 120, truth)
        right = [sorted(found) == truth[text] for text, found in zip(truth, labeller.predict(list(truth)), strict=True)]
        assert sum(right) / len(right) > 0.6 and isinstance(labeller.next()[0]["suggestion"], list)
        with pytest.raises(BertBlendError, match="several labels or none"):
            labeller.allow_several(False)
        labeller.export(tmp_path / "out.csv")
    for source in (tmp_path / "project", tmp_path / "out.csv"):
        rows = read_dataset(source)
        assert rows.task == "multi_label" and all(sorted(row["label"]) == truth[row["text"]] for row in rows)


def test_train_evaluate_and_calibrate_take_a_project_and_score_only_its_random_rows(
    labeller, encoder, router, tmp_path
):
    with pytest.raises(BertBlendError, match="no answer that a person gave"):
        train(labeller.path, tmp_path / "model", encoder=encoder)
    answer(labeller, 70, random=True)
    answer(labeller, 30)
    unread = labeller.accept([at + 2 for at, row in enumerate(ROWS) if row["label"] == "login"], "login")
    drawn = labeller.status()["random"]
    results = train(labeller.path, tmp_path / "model", encoder=encoder, epochs=0, verbose=False)
    assert (results["rows"]["train"], results["rows"]["test"], results["machine_labels"]["used"]) == (
        100,
        drawn,
        unread,
    )
    assert "understated" not in results["caution_kinds"]
    assert Predictor.from_pretrained(tmp_path / "model").config["columns"]["text"] == ["Message"]
    assert evaluate(router, labeller.path, verbose=False)["rows"]["test"] == drawn
    with pytest.raises(BertBlendError, match="train"):  # every one of them trained this model
        calibrate(tmp_path / "model", labeller.path, verbose=False)


def test_a_model_of_joined_columns_remembers_them(tmp_path, encoder):
    path = write_csv(
        tmp_path / "a.csv", [{"subject": "help", "body": row["text"], "label": row["label"]} for row in ROWS]
    )
    Labeller.open(tmp_path / "project", path, text=["subject", "body"], encoder=encoder).close()
    rows = read_dataset(tmp_path / "project")
    assert rows.columns["text"] == ["subject", "body"] and rows.text(0) == f"help\n{ROWS[0]['text']}"


def test_next_weeks_file_joins_the_project_and_must_be_sampled_before_a_score_is_claimed(labeller, tmp_path):
    answer(labeller, 60, random=True)
    week = tickets(900)[250:]
    with Labeller.open(labeller.path, write_inbox(tmp_path / "week.csv", week)):
        pass
    assert labeller.files == ["inbox.csv", "week.csv"] and labeller.progress()["texts"] == 900
    assert labeller.status()["accuracy"] is None and len(read_dataset(labeller.path).fair()) == 60
    answer(labeller, 30, {row["text"]: row["label"] for row in tickets(900)})
    assert labeller.status()["accuracy"] is not None
    labeller.export(tmp_path / "out.csv")
    assert [row["Message"] for row in lines_of(tmp_path / "out.csv")] == [row["text"] for row in week]


def test_the_picks_do_not_depend_on_the_answers_to_random_rows(tmp_path, encoder):
    """If they did, they would avoid those rows' surroundings, and the score would be too low."""

    def picks(name, for_random):
        with Labeller.open(tmp_path / name, list(TRUTH), encoder=encoder) as labeller:
            for question in labeller.next(15, random=True):
                labeller.answer(question["row"], for_random(question["text"]))
            for question in labeller.next(300, random=True)[-9:]:
                labeller.answer(question["row"], TRUTH[question["text"]])
            return [question["row"] for question in answer(labeller, 20)]

    assert picks("true", TRUTH.get) == picks("false", lambda _: "billing")


def test_one_large_label_does_not_swallow_many_small_ones(tmp_path, encoder):
    words = [word for group in TOPICS.values() for word in group]
    texts = [f"{word} {word} {first} {second}" for word in words for first in FILLER[:6] for second in FILLER[6:12]]
    truth = {text: word if (word := text.split()[0]) in words[:5] else "other" for text in texts}
    with Labeller.open(tmp_path / "project", texts, encoder=encoder) as labeller:
        answer(labeller, 60, truth)
        assert accuracy(labeller, [{"text": text, "label": label} for text, label in truth.items()]) > 0.9


def test_a_label_that_was_changed_in_the_file_wins_and_one_that_was_not_gives_way(tmp_path, encoder):
    rows = [dict(row) for row in ROWS[:30]]
    with Labeller.open(tmp_path / "project", write_csv(tmp_path / "a.csv", rows), encoder=encoder) as labeller:
        labeller.answer(2, "on the page")
        labeller.rename("login", "access")
    rows[1]["label"] = "BILLING"
    with Labeller.open(tmp_path / "project", write_csv(tmp_path / "a.csv", rows)) as labeller:
        assert labeller.labels == {"billing": 10, "delivery": 9, "access": 10, "on the page": 1}
        assert labeller.last_change()[1] == "Took 1 label(s) from a.csv"


def test_words_are_found_by_their_start_and_a_row_by_its_own_files_number(tmp_path, encoder):
    Labeller.open(tmp_path / "project", ["Oil prices", "embroiled", "oily 好坏"], encoder=encoder).close()
    with Labeller.open(tmp_path / "project", write_inbox(tmp_path / "week.csv", ROWS[:3])) as labeller:
        assert [sorted(found["row"] for found in labeller.search(words)) for words in ("oil", "坏")] == [[1, 3], [3]]
        with running(create_labelling_app(labeller)) as server:
            places = [server.post("/api/next", random=False, row=row)[1]["result"][0]["where"] for row in (3, 5)]
        assert places == ["Row 3 of rows.jsonl", "Row 2 of week.csv"]
        with pytest.raises(BertBlendError, match="Give the `row`"):
            labeller.accept(labeller.search("oil"), "energy")
