"""The one function that says how to fine-tune."""

import pytest

from hf_bert_blend import FitSettings
from hf_bert_blend.auto.schedule import Problem, schedule_for

FROZEN, UPPER, ALL, STUDENT = "frozen", "upper half", "all layers", "student"


def chosen(rows, labels=4, score=0.7, settings=None, **facts):
    schedule = schedule_for(Problem(rows, labels, 12, 768, score, **facts), FitSettings(**settings or {}))
    return (
        FROZEN if not schedule.epochs else UPPER if schedule.frozen_layers else STUDENT if schedule.is_student else ALL
    )


@pytest.mark.parametrize(
    ("rows", "labels", "score", "expected"),
    [
        (29, 2, 0.5, FROZEN),
        (30, 2, 0.99, UPPER),
        (190, 77, 0.5, FROZEN),
        (770, 77, 0.9, UPPER),
        (771, 77, 0.5, FROZEN),
        (401, 4, 0.85, FROZEN),
        (401, 4, 0.84, UPPER),
        (2700, 4, 0.5, UPPER),
        (2701, 4, 0.99, UPPER),
        (20_001, 4, 0.99, ALL),
    ],
)
def test_the_default_goes_by_the_rows_and_the_frozen_score(rows, labels, score, expected):
    assert chosen(rows, labels, score) == expected


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"is_pairs": True}, ALL),
        ({"has_cues": True}, FROZEN),
        ({"is_single_label": False, "score": 0.9}, FROZEN),
        ({"has_pseudo_labels": True}, UPPER),
        ({"has_pseudo_labels": True, "settings": {"teacher": "auto"}}, STUDENT),
        ({"has_pseudo_labels": True, "machine_rows": 1000}, STUDENT),
        ({"has_pseudo_labels": True, "machine_rows": 1001}, FROZEN),
        ({"settings": {"effort": "quick"}}, ALL),
        ({"settings": {"effort": "quick"}, "labels": 9}, UPPER),
        ({"settings": {"epochs": 0}}, FROZEN),
    ],
)
def test_the_task_and_the_settings_change_it(facts, expected):
    assert chosen(200, **facts) == expected


def test_what_was_asked_for_is_followed_however_few_the_rows():
    schedule = schedule_for(Problem(8, 2, 12, 768, 1.0), FitSettings(epochs=7, learning_rate=1e-5))
    assert schedule == (0, 7, 1e-5, False, None)
