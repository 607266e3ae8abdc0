"""The seconds that each way of using a model takes for the same texts, with no feature cache."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from .commands import command_seconds
from .peers import pipeline_of, untrained_pipeline
from .quality import Figures
from .rows import SMALL_ENCODERS, Draw, Row, Trial, labels, published_draw, texts, write
from .serving import running, serve_ours

TRAINING_ROWS = 1000
REQUEST_TEXTS = 250
PAGE_ANSWERS = 20
EXPORTS = ("int8", "fastest", "static")


def _seconds(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def _post(port: int, given: list[str]) -> None:
    for start in range(0, len(given), REQUEST_TEXTS):
        body = json.dumps({"inputs": given[start : start + REQUEST_TEXTS], "parameters": {"top_k": 1}}).encode()
        request = Request(f"http://127.0.0.1:{port}/", body, {"Content-Type": "application/json"})
        build_opener(ProxyHandler({})).open(request).read()


def _in_python(trial: Trial, model: Path, rows: list[Row]) -> Figures:
    from hf_bert_blend import TextClassifier

    calls = {
        "stock": untrained_pipeline(trial),
        "pipeline": pipeline_of(str(model)),
        "predict_proba": TextClassifier.from_pretrained(model).predict_proba,
    }
    for call in calls.values():
        call(["The first call is slower than the others."])
    figures = {name: _seconds(call, texts(rows)) for name, call in calls.items()}
    return figures | {"fit": _seconds(TextClassifier(**trial.parameters).fit, texts(rows), labels(rows))}


def _labelling(trial: Trial, rows: list[Row]) -> Figures:
    from hf_bert_blend import Labeller

    start = time.perf_counter()
    with Labeller.open(
        trial.scratch / "project", texts(rows), encoder=SMALL_ENCODERS[trial.data_set.language]
    ) as project:
        (question,) = project.next()
        opened = time.perf_counter()
        for _ in range(PAGE_ANSWERS):
            project.answer(question["row"], rows[question["row"] - 1].label)
            (question,) = project.next()
        return {"first question": opened - start, "answer": (time.perf_counter() - opened) / PAGE_ANSWERS}


def interfaces(trial: Trial, save: Callable[[Trial, Draw], Path]) -> Figures:
    """The cell's size is the number of texts. A command is timed whole, with its start and the loading of the model."""
    os.environ["BERT_BLEND_CACHE"] = "off"
    draw = published_draw(trial._replace(size=TRAINING_ROWS))
    model, rows = save(trial, draw), draw.spare[-trial.size :]
    source = write(trial.scratch / "new.csv", rows, has_labels=False)

    def command(name: str, folder: Path, output: str) -> float:
        return command_seconds(name, folder, "--input", source, "-o", trial.scratch / output)

    outputs = {"predict": "routed.csv", "summarise": "week", "review": "sheet.xlsx"}
    figures = {name: command(name, model, output) for name, output in outputs.items()}
    for form in EXPORTS:
        exported = save(trial._replace(parameters=trial.parameters | {"export": form}), draw)
        figures[form] = command("predict", exported, f"{form}.csv")
    with running(serve_ours, model) as (port, _):
        figures["serve"] = _seconds(_post, port, texts(rows))
    return figures | _in_python(trial, model, rows) | _labelling(trial, rows)
