import gc
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from hf_bert_blend import FitSettings, cross_fit, fit

from ..tiny import TOPICS, priced_pairs, tagged_tickets, tickets


def test_fit_is_repeatable_and_needs_no_folder_or_main_thread(encoder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", None)
    settings = FitSettings(encoder=encoder, epochs=1)
    first = fit(tickets(60), settings)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(fit, tickets(60), settings).result()
    answers = first.predictor()("refund the invoice")
    assert answers == second.predictor()("refund the invoice") and answers[0]["label"] == "billing"
    assert not list(tmp_path.iterdir()) and capsys.readouterr() == ("", "")


def test_cross_fit_predicts_each_row_from_a_model_that_never_saw_it(encoder):
    rows, settings = tickets(120), FitSettings(encoder=encoder, epochs=0)
    found = cross_fit(rows, settings, folds=3)
    assert (found.logits.argmax(1) == np.arange(120) % 3).mean() > 0.8

    # Random labels can be remembered and not learnt, and a twin in another fold would give them away.
    noise = [
        {**row, "label": label}
        for row, label in zip(rows, np.random.default_rng(0).choice(list(TOPICS), 120), strict=True)
    ]
    found = cross_fit(noise + [{**row, "text": row["text"].upper() + " 17"} for row in noise], settings, folds=3)
    assert (found.folds[:120] == found.folds[120:]).all()
    assert (
        np.mean([found.label_names[i] == row["label"] for i, row in zip(found.logits.argmax(1), noise, strict=False)])
        < 0.5
    )


@pytest.mark.parametrize(("rows", "outputs"), [(tagged_tickets(60), 3), (priced_pairs(60), 1)])
def test_cross_fit_takes_every_task(encoder, rows, outputs):
    logits = cross_fit(rows, FitSettings(encoder=encoder, epochs=0), folds=2).logits
    assert logits.shape == (60, outputs) and logits.std(0).all()


def test_the_optimisers_state_is_freed_without_waiting_for_the_collector(encoder):
    gc.collect()
    gc.disable()
    try:
        before = gc.get_objects()
        assert fit(tickets(60), FitSettings(encoder=encoder, epochs=1)).results()["settings"]["steps"]
        known = set(map(id, before))
        left = [found for found in gc.get_objects() if type(found) is torch.optim.AdamW and id(found) not in known]
    finally:
        gc.enable()
    assert not any(optimiser.state for optimiser in left)
