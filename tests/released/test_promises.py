"""A program written against a release keeps working, and a model that it saved keeps opening."""

import json
import sys

import pytest
import torch

from hf_bert_blend import Predictor, evaluate

from ..tiny import HEADS, tickets
from . import RELEASE, surface

SURFACE, EXPECTED = (json.loads((RELEASE / f"{name}.json").read_text()) for name in ("surface", "expected"))


def test_every_name_and_argument_is_still_there():
    today = surface.python_names()
    for name, arguments in SURFACE["python"].items():
        owner, _, member = name.partition(".")
        found = getattr(surface.hf_bert_blend, owner)
        assert not member or hasattr(found, member), name
        if arguments:
            now = today.get(name) or surface.arguments(getattr(found, member))
            assert {key: now.get(key) for key in arguments} == arguments, name
            assert all(default != "required" for key, (_, default) in now.items() if key not in arguments), name


def test_every_command_and_flag_is_still_there():
    today = json.loads(json.dumps(surface.flags()))
    for name, command in SURFACE["flags"].items():
        for (count, required), earlier in zip(today[name]["arguments"], command["arguments"], strict=True):
            assert [count, required] == earlier or (count, len(command["arguments"])) == (-1, 1), name  # one, or more
        assert {flag: today[name]["options"].get(flag) for flag in command["options"]} == command["options"], name


def test_every_json_key_is_still_printed(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["bert-blend"])
    today = surface.json_keys(encoder, tmp_path)
    assert {name: lost for name, keys in SURFACE["json"].items() if (lost := set(keys) - set(today[name]))} == {}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_folder_gives_the_answers_that_it_gave(released, name):
    found = Predictor.from_pretrained(released / name)(EXPECTED[name]["inputs"])
    # Integer kernels round differently from one processor to another.
    tolerance = {"abs": 1e-2} if name == "int8" else {"abs": 1e-4, "rel": 1e-5}
    for now, then in zip(found, EXPECTED[name]["predictions"], strict=True):
        for key, value in then.items():
            assert now[key] == (pytest.approx(value, **tolerance) if isinstance(value, float) else value)


@pytest.mark.parametrize("name", ["blend", "int8"])
def test_a_released_folder_keeps_its_rows_and_its_routing_evidence(released, name):
    results = evaluate(released / name, tickets(60, seed=4), target_precision=0.9)
    assert "keywords" in results["yardsticks"] and results["routing"]["threshold"]


@pytest.mark.parametrize("head", HEADS)
def test_bare_weights_in_format_1_still_open(head):
    expected = json.loads((RELEASE.parent / "format-1" / "expected.json").read_text())
    predictor = Predictor.from_pretrained(RELEASE.parent / "format-1" / head)
    logits = torch.tensor(predictor.logits(expected["texts"]))
    torch.testing.assert_close(logits, torch.tensor(expected[head]["logits"]), atol=1e-4, rtol=1e-4)
    assert [[row["label"], row["decision"]] for row in predictor(expected["texts"])] == expected[head]["answers"]
