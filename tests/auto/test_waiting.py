import logging
import re
import shutil
import time
from types import SimpleNamespace

import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import Trainer

from hf_bert_blend import FitSettings, Recipe, TextClassifier, fit, predict_file
from hf_bert_blend.base.progress import duration

from .. import seams, tiny

UPPER = Recipe(cues=0)


def test_few_rows_train_only_the_upper_layers_of_each_copy(only_candidate, trainings, monkeypatch):
    seams.keep_copies(monkeypatch)
    rows = tiny.tickets(200, noise=0.2)
    classifier = TextClassifier(recipe=UPPER).fit(rows[:120], unlabelled=[row["text"] for row in rows[120:]])
    # No teacher is among them, and no copy trains on pseudo-labels.
    assert [tiny.moved_layers(run.model, only_candidate) for run in trainings] == [{"2", "3"}] * 5
    assert [len(run.train_dataset) < 100 for run in trainings] == [True] * 5
    assert classifier.results_["fine_tuning"]["rows"] == 120


def test_keeping_the_lower_states_saves_passes_and_changes_nothing(only_candidate, monkeypatch):
    def fitted():
        passes = []
        with register_module_forward_pre_hook(lambda module, _: passes.append(type(module) is torch.nn.LayerNorm)):
            fitted = fit(tiny.tickets(96, noise=0.2), FitSettings(recipe=UPPER))
        assert fitted.results()["settings"]["frozen_layers"] == 2
        batch = {"input_ids": torch.tensor([[2, 5, 6, 3]])}
        before = fitted.model(**batch).logits
        with torch.no_grad():  # states that were still kept would hide this
            fitted.model.get_input_embeddings().weight.neg_()
        assert not torch.allclose(fitted.model(**batch).logits, before)
        return fitted.model.state_dict(), sum(passes)

    kept, fewer = fitted()
    seams.change(monkeypatch, "bytes of lower states", 0)
    read_again, more = fitted()
    # Two layers with two norms each: in the six batches of five epochs, against the one batch that fills the states.
    assert more - fewer == 5 * 6 * 2 * 2 - (2 * 2 + 1)
    torch.testing.assert_close(read_again, kept, atol=2e-3, rtol=0)


def test_the_time_that_is_foretold_is_that_of_the_steps_to_come(encoder, monkeypatch, caplog):
    """On a clock that each step of training moves by a minute."""
    clock, step = SimpleNamespace(now=0), Trainer.training_step

    def slow_step(*arguments, **options):
        clock.now += 60
        return step(*arguments, **options)

    monkeypatch.setattr(Trainer, "training_step", slow_step)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now + time.monotonic() / 1e6)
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
    seams.change(monkeypatch, "rows worth an export", 30)
    folder = shutil.copytree(router, tmp_path / "m", ignore=None if keeps_rows else shutil.ignore_patterns("report"))
    predict_file(folder, tiny.tickets(rows), tmp_path / "out.csv")
    said = capsys.readouterr().err
    assert ("-o m-int8 --int8`" in said, "static" in said) == (rows == 30, rows == 30 and keeps_rows)
