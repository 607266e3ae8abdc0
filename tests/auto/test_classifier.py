import enum
import inspect
import json
import logging
import pickle
import shutil
from dataclasses import MISSING, fields
from html import unescape

import numpy as np
import pandas as pd
import pytest
from datasets import ClassLabel, Dataset
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from transformers import pipeline

from hf_bert_blend import BertBlendError, Callback, Predictor, Recipe, TextClassifier, cross_fit, fit, train
from hf_bert_blend.auto.settings import ClassifierSettings

from .. import seams
from ..tiny import FEW, TOPICS, priced_pairs, slow, tagged_tickets, tickets, write_csv

ROWS = tickets(FEW)
TEXTS = [row["text"] for row in ROWS]
LABELS = [row["label"] for row in ROWS]
IDS = np.arange(FEW) % 3
NEW = ["refund the invoice", "my parcel is late", "password locked"]
MORE = [row["text"] for row in tickets(200, seed=5)]
Topic = enum.Enum("Topic", list(TOPICS))


@pytest.fixture(scope="module")
def frozen(encoder):
    """Makes classifiers. In this file it hides the shared folder of that name."""
    return lambda **options: TextClassifier(**{"encoder": encoder, "epochs": 0, **options})


@pytest.fixture(scope="module")
def fitted(frozen):
    return frozen().fit(TEXTS, LABELS)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_its_parameters_are_trains_options_and_each_is_documented():
    parameters = {name: found.default for name, found in inspect.signature(TextClassifier).parameters.items()}
    options = {field.name: field.default for field in fields(ClassifierSettings)}
    assert MISSING not in options.values() and parameters == options | {"callbacks": None, "verbose": False}
    assert not [name for name in parameters if name not in TextClassifier.__doc__]


def test_it_needs_no_folder_and_prints_nothing(frozen, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    classifier = frozen(epochs=1).fit(tickets(48))
    assert classifier.predict(NEW).tolist() == classifier.classes_.tolist() == list(TOPICS)
    assert classifier.results_["out_of_fold"] and classifier.results_["calibration"]["temperature"] != 1
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")
    assert np.array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(NEW), classifier.predict_proba(NEW))


def test_it_saves_the_folder_that_train_writes(frozen, encoder, tmp_path):
    rows = tickets(90)  # enough to be scored
    fitted = frozen().fit([row["text"] for row in rows], [row["label"] for row in rows])
    results = train(rows, tmp_path / "trained", encoder=encoder, epochs=0, verbose=False)
    pickle.loads(pickle.dumps(fitted)).save_pretrained(tmp_path / "saved")
    assert files_in(tmp_path / "saved") == files_in(tmp_path / "trained")
    for name in ("metrics", "routing", "rows", "fingerprint"):
        assert fitted.results_[name] == results[name]
    for folder in ("trained", "saved"):
        assert Predictor.from_pretrained(tmp_path / folder)(NEW) == fitted.predictor_(NEW)
    scores = [row["score"] for row in pipeline("text-classification", str(tmp_path / "saved"))(NEW)]
    assert scores == pytest.approx(fitted.predict_proba(NEW).max(1), abs=1e-5)


def test_another_model_is_not_replaced_unasked_and_a_loaded_one_saves_whole(fitted, router, tmp_path):
    folder = shutil.copytree(router, tmp_path / "m")
    loaded = TextClassifier.from_pretrained(folder)
    loaded.save_pretrained(tmp_path / "copy")
    assert files_in(tmp_path / "copy") == files_in(router)
    with pytest.raises(BertBlendError, match="Add overwrite=True to"):
        fitted.save_pretrained(folder)
    fitted.save_pretrained(folder, overwrite=True)
    fitted.save_pretrained(folder)
    with pytest.raises(BertBlendError, match="replaced or removed"):
        loaded.save_pretrained(tmp_path / "late")
    assert not (tmp_path / "late").exists()


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.array,
        pd.Series,
        lambda texts: pd.Series(texts, index=range(len(texts), 0, -1), dtype="string"),
        lambda texts: np.array(texts, dtype=object)[:, None],
        lambda texts: pd.DataFrame({"anything": texts}),
        lambda texts: pd.DataFrame({"id": range(len(texts)), "message": texts}),
        lambda texts: Dataset.from_dict({"text": texts}),
        lambda texts: Dataset.from_dict({"text": texts})["text"],
    ],
)
def test_every_container_gives_the_same_model(frozen, fitted, form):
    found = frozen().fit(form(TEXTS), pd.Series(LABELS, dtype="category")).predict_proba(form(NEW))
    assert np.array_equal(found, fitted.predict_proba(NEW))


def test_a_table_or_a_file_may_hold_the_labels_too(frozen, fitted, tmp_path):
    frame = pd.DataFrame({"body": TEXTS, "kind": IDS})
    named = Dataset.from_dict({"text": TEXTS, "label": IDS}).cast_column("label", ClassLabel(names=list(TOPICS)))
    assert frozen().fit(frame, "kind").predict(NEW).tolist() == [0, 1, 2]
    for source in (named, write_csv(tmp_path / "a.csv", ROWS)):
        assert frozen().fit(source).predict(NEW).tolist() == list(TOPICS)


@pytest.mark.parametrize(
    "values",
    [[10, 2, -5], [1.0, 2.0, 3.0], ["10", "2", "007"], [True, False, False], ["[a]", "b|c", "NA"], list(Topic)],
)
def test_labels_come_back_as_the_type_that_they_were_given_in(frozen, values, tmp_path):
    classifier = frozen().fit([row["text"] for row in tickets(90)], values * 30)
    classifier.save_pretrained(tmp_path / "m")
    for found in (classifier, TextClassifier.from_pretrained(tmp_path / "m"))[: 1 if Topic.login in values else 2]:
        assert [(type(label), label) for label in found.predict(NEW).tolist()] == [(type(v), v) for v in values]
    assert Topic.login in values or classifier.classes_.tolist() == sorted(set(values))
    assert classifier.score(NEW, values) == 1


def test_none_and_nan_mark_unlabelled_rows_which_teach_like_any_others(frozen, encoder):
    given = frozen(teacher=encoder).fit(TEXTS, IDS, unlabelled=pd.Series([*MORE, None]))
    for missing in (None, np.nan):
        marked = frozen(teacher=encoder).fit(TEXTS + MORE, pd.Series([*IDS] + [missing] * 200))
        assert (
            marked.results_["unlabelled"] == given.results_["unlabelled"] and given.results_["unlabelled"]["used"] > 150
        )
        assert np.array_equal(marked.predict_proba(NEW), given.predict_proba(NEW))
    assert marked.score([*NEW, "hello"], [0, 1, 2, None]) == 1


def test_minus_one_is_queried(frozen):
    labels = np.where(np.arange(FEW) < 18, IDS, -1)
    assert "missing-label=-1" in "".join(frozen().fit(TEXTS, labels).results_["cautions"])
    assert frozen(missing_label=-1).fit(TEXTS, labels).classes_.tolist() == [0, 1, 2]


def test_multi_label_answers_in_the_form_that_it_was_given(frozen, tmp_path):
    rows = tagged_tickets(FEW)
    texts, lists = [row["text"] for row in rows], [row["labels"] for row in rows]
    matrix = np.array([[topic in labels for topic in TOPICS] for labels in lists], dtype=int)
    by_lists = frozen().fit(texts, lists)
    assert by_lists.predict(["refund invoice late parcel"]).tolist() == [["billing", "delivery"]]
    nameless = frozen().fit(texts, matrix)  # only a frame's columns give the model names to read
    frame = pd.DataFrame(matrix, columns=list(TOPICS))
    for given in (matrix.tolist(), sparse.csr_array(matrix), frame):
        twin, twins_labels = (by_lists, lists) if given is frame else (nameless, matrix)
        by_matrix = frozen().fit(texts, given)
        assert np.array_equal(by_matrix.predict_proba(NEW), twin.predict_proba(NEW))
        assert by_matrix.score(texts, given) == twin.score(texts, twins_labels) > 0.8
    by_matrix.save_pretrained(tmp_path / "m")
    assert TextClassifier.from_pretrained(tmp_path / "m").predict(["refund invoice late parcel"]).tolist() == [
        [1, 1, 0]
    ]


def test_numbers_on_pairs_are_a_regression(frozen):
    rows = priced_pairs(120)
    pairs, prices = [(row["text"], row["text_pair"]) for row in rows], [row["label"] for row in rows]
    regressor = frozen().fit(np.array(pairs), prices)
    assert regressor.score(pairs, prices) > 0.7 and regressor.predict(pairs).shape == (120,)
    assert not hasattr(regressor, "predict_proba") and not hasattr(regressor, "classes_")
    assert is_regressor(frozen(task="regression")) and is_classifier(frozen())


@pytest.mark.parametrize("epochs", [0, 1])
def test_soft_labels_are_learnt_as_probabilities(frozen, epochs):
    soft = np.array([[0.7, 0.1, 0.0, 0.2], [0.1, 0.7, 0.0, 0.2], [0.0, 0.0, 0.55, 0.45]])[np.arange(240) % 3]
    texts = [row["text"] for row in tickets(240)]
    classifier = frozen(epochs=epochs).fit(texts, soft)
    assert classifier.classes_.tolist() == [0, 1, 2, 3]  # the last is never the likeliest
    assert np.abs(classifier.predict_proba(texts) - soft).mean() < 0.08


def test_probabilities_in_a_label_column_are_soft_labels(encoder, tmp_path):
    rows = [
        {"text": text, "label": np.roll([0.8, 0.1, 0.1], index).tolist()}
        for text, index in zip(TEXTS, IDS, strict=True)
    ]
    for source in (rows, write_csv(tmp_path / "a.csv", rows)):
        results = train(source, tmp_path / "m", encoder=encoder, epochs=0, overwrite=True, verbose=False)
        assert (results["task"], results["labels"]) == ("single_label", ["0", "1", "2"])
        assert np.mean([row["score"] for row in Predictor.from_pretrained(tmp_path / "m")(TEXTS)]) == pytest.approx(
            0.8, abs=0.1
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"epochs": 6, "learning_rate": 3e-3, "head": "pooler", "training_arguments": {"train_embeddings": True}},
        slow(
            {
                "epochs": 6,
                "learning_rate": 3e-3,
                "head": "pooler",
                "training_arguments": {"train_sampling_strategy": "random", "train_embeddings": True},
            }
        ),
        slow({"training_arguments": {"warm_start": True}}),
    ],
)
def test_the_heavier_of_two_sources_of_labels_wins(frozen, options):
    texts = [row["text"] for row in tickets(240)]
    is_first = np.arange(240) // 3 % 2 == 0
    labels = np.where(is_first, np.arange(240) % 3, (np.arange(240) + 1) % 3)
    for weights, expected in ((np.where(is_first, 20, 1), IDS), (np.where(is_first, 1, 20), (IDS + 1) % 3)):
        # With rows to test and to certify on, nothing is refitted.
        held = [row["text"] for row in tickets(160, seed=8)], (np.arange(160) + expected[0]) % 3
        classifier = frozen(
            seed=1, **options
        ).fit(  # from one start in six, a random pooler never finds the third label
            texts, labels, sample_weight=weights, validation=held, test=(TEXTS, expected)
        )
        assert classifier.score(TEXTS, expected) > 0.8


def test_a_row_that_weighs_nothing_is_left_out_and_equal_weights_change_nothing(frozen, fitted):
    weighted = frozen().fit(TEXTS + MORE, LABELS + ["junk"] * 200, sample_weight=[2] * FEW + [0] * 200)
    assert np.array_equal(weighted.predict_proba(NEW), fitted.predict_proba(NEW))


@pytest.mark.parametrize("epochs", [0, slow(1)])
def test_a_group_cannot_vouch_for_itself(frozen, epochs, monkeypatch):
    """Each customer repeats one message, and has a label of her own that the words do not tell."""
    generator = np.random.default_rng(0)
    messages = [" ".join(generator.choice(list("abcdefghijklmnopqrstuvwxyz"), 8)) for _ in range(40)]
    customers = np.arange(240) % 40
    texts = [f"{messages[customer]} {index // 40}" for index, customer in enumerate(customers)]
    labels = generator.integers(2, size=40)[customers]
    seams.change(monkeypatch, "likeness of near-duplicates", 2)  # so that `groups` alone can tell
    leaky = frozen(epochs=epochs).fit(texts, labels).results_
    grouped = frozen(epochs=epochs).fit(texts, labels, groups=[f"c{customer}" for customer in customers]).results_
    for results, low, high in ((leaky, 0.9, 1), (grouped, 0, 0.75)):
        assert low <= results["metrics"]["accuracy"] <= high
        assert low <= results["yardsticks"]["keywords"]["metrics"]["accuracy"] <= high


def test_test_and_validation_rows_score_and_certify(frozen):
    more = tickets(500, seed=3)[100:]
    pair = [row["text"] for row in more], [row["label"] for row in more]
    results = frozen().fit(TEXTS, LABELS, validation=pair, test=(NEW, list(TOPICS))).results_
    assert results["routing"]["certified"] and results["rows"]["test"] == 3 and not results["out_of_fold"]


def test_label_names_alone_give_trains_model(frozen, named):
    names = {topic: " ".join(words) for topic, words in TOPICS.items()}
    classifier = frozen(names=names).fit(MORE)
    assert classifier.results_["from_names"] and classifier.predictor_(NEW) == Predictor.from_pretrained(named)(NEW)


def test_scikit_learns_tools_work(frozen):
    assert cross_val_score(frozen(), TEXTS, LABELS, cv=2, scoring="f1_macro").min() > 0.7
    probabilities = cross_val_predict(frozen(), np.array(TEXTS), IDS, cv=2, method="predict_proba")
    assert probabilities.sum(1) == pytest.approx(1) and (probabilities.argmax(1) == IDS).mean() > 0.7
    steps = make_pipeline(FunctionTransformer(lambda frame: frame["body"].str.lower()), frozen())
    grid = {"textclassifier__max_length": np.array([8, 64]), "textclassifier__recipe": [Recipe(logit_adjustment=0)]}
    search = GridSearchCV(steps, grid, cv=2, scoring="neg_log_loss", error_score="raise")
    search.fit(pd.DataFrame({"body": TEXTS}), LABELS)
    assert search.predict(pd.DataFrame({"body": NEW})).tolist() == list(TOPICS)
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_[-1]).predict(NEW)


def test_a_recipe_changes_its_own_fit_and_no_other(frozen):
    texts, labels = TEXTS[:12] + TEXTS[12::3], LABELS[:12] + LABELS[12::3]
    usual = frozen().fit(texts, labels)
    plain = frozen(recipe=Recipe(logit_adjustment=0)).fit(texts, labels)
    assert plain.predict_proba(MORE)[:, 0].mean() > usual.predict_proba(MORE)[:, 0].mean()
    assert plain.results_["fingerprint"] != usual.results_["fingerprint"]
    assert np.array_equal(frozen().fit(texts, labels).predict_proba(NEW), usual.predict_proba(NEW))


def test_notes_and_progress_reach_the_logger_and_the_callbacks(frozen, caplog):
    class Recorder(Callback):
        notes, stages = [], []

        def on_note(self, text):
            self.notes.append(text)

        def on_stage_end(self, stage):
            self.stages.append((stage.title, stage.done, stage.total))

    with caplog.at_level(logging.INFO, "hf_bert_blend"):
        frozen(epochs=1, callbacks=[Recorder()]).fit(TEXTS, LABELS)
    assert Recorder.notes == [record.message for record in caplog.records if record.name == "hf_bert_blend"]
    assert "Calibrating and scoring." in Recorder.notes and ("Training", 2, 2) in Recorder.stages


def test_a_notebook_shows_the_verdict_and_the_report_with_labels_as_text(frozen, router):
    markup = "<img src=x onerror=alert(1)>"
    classifier = frozen().fit([row | {"label": row["label"] + markup} for row in tickets(60)])
    shown = classifier._repr_mimebundle_()
    accuracy = f"right on {classifier.results_['metrics']['accuracy']:.1%}"
    assert accuracy in shown["text/plain"] and accuracy in shown["text/html"].partition("<iframe")[0]
    page = unescape(shown["text/html"].partition('srcdoc="')[2])
    assert "<svg" in page and "&lt;img src=x" in page and markup not in page
    assert "<iframe" in TextClassifier.from_pretrained(router)._repr_html_()
    assert "<iframe" not in frozen()._repr_html_()


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({"effort": "fast"}, {}, "`effort` must be one of"),
        ({"max_length": 2}, {}, "`max_length` must be 8"),
        ({"target_precision": 95}, {}, "`target_precision` must be between"),
        ({"head": "pooler"}, {}, "epochs=0 gives"),
        ({"device": "tpu"}, {}, "Give `device` one of"),
        ({"task": "regression"}, {}, "task='single_label'"),
        ({}, {"y": LABELS[1:]}, "X has 27 rows, and y has 26"),
        ({}, {"y": None}, "With no labels"),
        ({}, {"X": IDS, "y": TEXTS}, "swapped"),
        ({}, {"groups": "customer"}, "names no column"),
        ({"callbacks": [print]}, {}, "instances"),
        ({}, {"y": ["a"] * FEW}, "only one label"),
        ({}, {"y": [1, "a", "b"] * (FEW // 3)}, "of one type"),
        ({}, {"y": np.arange(3.0 * FEW).reshape(FEW, 3)}, "softmax"),
        ({"task": "single_label"}, {"y": np.full((FEW, 3), 0.5)}, "add up to 1"),
        ({}, {"X": np.ones((FEW, 20))}, "not features"),
        ({}, {"X": "one text"}, "a text for each row"),
        ({}, {"sample_weight": [-1] * FEW}, "not negative"),
        ({}, {"groups": [1] * FEW}, "one group"),
    ],
)
def test_a_mistake_is_named_by_its_keyword(frozen, options, arguments, words):
    with pytest.raises(BertBlendError, match=words) as caught:
        frozen(**options).fit(**{"X": TEXTS, "y": LABELS, **arguments})
    assert "--" not in str(caught.value)


def test_the_released_functions_take_texts_and_labels_too(encoder, monkeypatch, tmp_path):
    seams.offer(monkeypatch, encoder)
    classifier = fit(TEXTS, IDS, unlabelled=pd.Series(MORE))
    assert classifier.predict(NEW).tolist() == [0, 1, 2] and classifier.results_["unlabelled"]["used"]
    assert cross_fit({"text": TEXTS, "label": LABELS}, folds=2).label_names == list(TOPICS)
    for texts in (MORE, pd.Series(MORE)):
        train(ROWS, tmp_path / "m", unlabelled=texts, overwrite=True, verbose=False)
        assert json.loads((tmp_path / "m" / "results.json").read_bytes())["unlabelled"]["given"] == 200


def test_columns_can_be_named_for_weights_groups_and_scores(frozen):
    columns = {"text": TEXTS, "label": IDS, "w": np.arange(FEW) % 4 + 1, "customer": np.arange(FEW) // 2}
    table = Dataset.from_dict(columns).cast_column("label", ClassLabel(names=list(TOPICS)))
    by_name = frozen().fit(table, "label", sample_weight="w", groups="customer")
    by_value = frozen().fit(TEXTS, LABELS, sample_weight=columns["w"], groups=columns["customer"])
    assert np.array_equal(by_name.predict_proba(NEW), by_value.predict_proba(NEW))
    assert by_name.score(table, "label") == by_value.score(TEXTS, LABELS) > 0.9
    with pytest.raises(BertBlendError, match="none of the model's labels"):
        by_name.score(table, table["label"])


def test_soft_labels_with_headings_are_in_the_order_that_scorers_assume(frozen):
    soft = pd.DataFrame(0.1 + 0.7 * np.eye(3)[IDS], columns=list(TOPICS)).iloc[:, ::-1]
    classifier = frozen().fit(TEXTS, soft)
    assert classifier.classes_.tolist() == classifier.predict(NEW).tolist() == list(TOPICS)
    assert classifier.predict_proba(NEW).argmax(1).tolist() == [0, 1, 2]


def test_another_column_is_not_classified_in_silence(frozen):
    classifier = frozen().fit(pd.DataFrame(ROWS))
    for given in (pd.DataFrame({"id": [1, 2]}), np.arange(3), pd.DataFrame(ROWS)[["label"]]):
        with pytest.raises(BertBlendError, match="column"):
            classifier.predict(given)


def test_likely_slips_get_a_caution(frozen):
    rows = tagged_tickets(FEW)
    texts, joined = [row["text"] for row in rows], ["|".join(sorted(row["labels"])) for row in rows]
    assert "--label-sep" in " ".join(frozen().fit(texts, joined).results_["cautions"])
    assert frozen(label_sep="|").fit(texts, joined).classes_.tolist() == list(TOPICS)
    cautions = " ".join(frozen().fit(TEXTS, LABELS, MORE[:9], groups=LABELS).results_["cautions"])
    assert "in one group" in cautions and "there are 9" in cautions


def test_checkpoints_of_other_rows_are_refused(encoder, tmp_path):
    classifier = TextClassifier(encoder=encoder, epochs=1)
    classifier.fit(TEXTS, LABELS, checkpoints=tmp_path)
    with pytest.raises(BertBlendError, match="Cannot resume.*another folder"):
        classifier.fit(TEXTS, [*LABELS[1:], LABELS[0]], checkpoints=tmp_path)
