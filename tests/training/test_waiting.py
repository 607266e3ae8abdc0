import logging
import re
import shutil
from types import SimpleNamespace

import pytest
import torch
from transformers import Trainer

from hf_bert_blend import FitSettings, Recipe, TextClassifier, export, fit, predict_file
from hf_bert_blend.commands import predict
from hf_bert_blend.evaluation import model_selection
from hf_bert_blend.exporting import fastest
from hf_bert_blend.modeling import lower_states
from hf_bert_blend.progress import duration
from hf_bert_blend.training import fine_tuning

from .. import tiny
from .test_few_rows import moved_layers, only_candidate  # noqa: F401

UPPER = Recipe(few_shot_rows=0, upper_from_width=0, fine_tune_from_error=0)


def test_more_rows_train_the_upper_layers_once_and_so_do_the_copies(only_candidate, monkeypatch):  # noqa: F811
    copies, refit = [], model_selection.refit
    monkeypatch.setattr(model_selection, "refit", lambda *given: copies.append(refit(*given)) or copies[-1])
    rows = tiny.tickets(200, noise=0.2)
    TextClassifier(recipe=UPPER).fit(rows[:120], unlabelled=[row["text"] for row in rows[120:]])
    assert [moved_layers(copy, only_candidate) for copy in copies] == [{"2", "3"}] * 5
    assert all(copy.settings["rows"] < 100 and copy.settings["frozen_layers"] == 2 for copy in copies)
    assert not any(found["fine_tuned"] for copy in copies for found in copy.facts["teachers"])
    assert all(copy.model.model.lower_states is None for copy in copies)


def test_keeping_the_lower_states_changes_nothing(only_candidate, monkeypatch):  # noqa: F811
    known, recall = [], lower_states.LowerStates.recall
    monkeypatch.setattr(lower_states.LowerStates, "recall", lambda *given: known.append(recall(*given)) or known[-1])
    rows = tiny.tickets(96, noise=0.2)
    kept = fit(rows, FitSettings(recipe=UPPER)).model
    assert [found is not None for found in known] == [False] * 6 + [True] * (len(known) - 6) and len(known) > 6
    monkeypatch.setattr(lower_states, "_MOST_BYTES", 0)
    torch.testing.assert_close(
        fit(rows, FitSettings(recipe=UPPER)).model.state_dict(), kept.state_dict(), atol=2e-3, rtol=0
    )


def test_layers_that_were_not_trained_may_have_exits(only_candidate, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(
        model_selection, "_fine_tuning_ablation", lambda *_: {"shipped": True, "rows": 1, "with_it": 1, "without_it": 0}
    )
    TextClassifier(recipe=UPPER).fit(tiny.tickets(120, noise=0.2)).save_pretrained(tmp_path / "m")
    tried, choose = [], fastest.shallowest
    monkeypatch.setattr(fastest, "shallowest", lambda *given: tried.append(given[1]) or choose(*given))
    export(tmp_path / "m", tmp_path / "x", fastest=True)
    assert list(tried[0].exits) == [0, 1, 2]


def test_the_time_that_is_foretold_is_that_of_the_steps_to_come(encoder, monkeypatch, caplog):
    """On a clock that each step of training moves by a minute."""
    clock, step = SimpleNamespace(now=0), Trainer.training_step

    def slow_step(*arguments, **options):
        clock.now += 60
        return step(*arguments, **options)

    monkeypatch.setattr(Trainer, "training_step", slow_step)
    monkeypatch.setattr(fine_tuning, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    with caplog.at_level(logging.INFO, "hf_bert_blend"):
        steps = TextClassifier(encoder=encoder, epochs=2).fit(tiny.tickets(160)).results_["settings"]["steps"]
    [(own, copies)] = re.findall(r"Training should take about (\d+) minutes, .* about (\d+) minutes more", caplog.text)
    assert (int(own), steps) == (12, 20) and int(copies) == pytest.approx(clock.now / 60 - steps, rel=0.1)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (10, "under a minute"),
        (60, "about a minute"),
        (110, "about 2 minutes"),
        (2000, "about 35 minutes"),
        (9000, "about 2.5 hours"),
    ],
)
def test_a_duration_is_rounded(seconds, words):
    assert duration(seconds) == words


@pytest.mark.parametrize(("rows", "keeps_rows"), [(30, True), (30, False), (29, True)])
def test_a_large_file_is_told_of_the_exports_that_can_be_made(rows, keeps_rows, router, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(predict, "_MANY_ROWS", 30)
    folder = shutil.copytree(router, tmp_path / "m", ignore=None if keeps_rows else shutil.ignore_patterns("report"))
    predict_file(folder, tiny.tickets(rows), tmp_path / "out.csv")
    said = capsys.readouterr().err
    assert ("-o m-int8 --int8`" in said, "static" in said) == (rows == 30, rows == 30 and keeps_rows)
