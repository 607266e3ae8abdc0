"""The routes."""

from asyncio import to_thread
from typing import cast

import numpy as np
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.middleware.cors import CORSMiddleware

from ..base.records import LabelScore
from ..base.tasks import MultiLabel, Regression, SingleLabel
from ..base.texts import Text
from ..inference.predictor import Predictor
from .batching import Batcher, Question
from .bodies import ClassifyBody, HubBody, HubParameters, Input, TeiBody, read_body, texts_in
from .description import describe
from .guarded_app import PAGE_FOLDER, guarded_app
from .limits import LIMITS
from .metrics import Metrics
from .sites import Sites
from .uploads import TASKS, Uploads

_FUNCTIONS = {"softmax": SingleLabel(), "sigmoid": MultiLabel(), "none": Regression()}


def _json(content: object) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")


def create_app(
    predictor: Predictor,
    name: str,
    most_waiting: int,
    key: str | None,
    sites: Sites | None = None,
    file_memory: int = LIMITS.file_memory,
) -> FastAPI:
    sites = sites or Sites()
    metrics = Metrics()
    batcher = Batcher(predictor, most_waiting, metrics)
    description = describe(predictor, name, most_waiting, file_memory)
    labels = predictor.labels
    app = guarded_app(PAGE_FOLDER.glob("*.*"), key, sites, metrics, upload_paths=TASKS)

    async def ranked(texts: list[Text], top_k: int | None, function: str | None) -> list[list[LabelScore]]:
        """List each text's labels, the best first. `function` makes the scores, in place of the task's own."""
        if function is None:
            return [row["top"] for row in await batcher.answer(Question(top_k or len(labels)), texts)]
        logits = np.array(await batcher.answer(Question(wants_logits=True), texts))
        rows = (
            [LabelScore(label=labels[index], score=float(scores[index])) for index in np.argsort(-scores)[:top_k]]
            for scores in _FUNCTIONS[function].answers(logits).scores
        )
        return await to_thread(list, rows)  # a model may have thousands of labels

    @app.post("/")
    async def as_the_hub(request: Request) -> Response:
        body = await read_body(request, HubBody)
        texts = texts_in("inputs", [*body.inputs] if isinstance(body.inputs, list) else [body.inputs], predictor)
        asked = body.parameters or HubParameters()
        return _json(await ranked(texts, asked.top_k, asked.function_to_apply))

    @app.post("/predict")
    async def as_tei(request: Request) -> Response:
        body = await read_body(request, TeiBody)
        is_batch = isinstance(body.inputs, list) and all(isinstance(item, list) for item in body.inputs)
        texts = texts_in("inputs", cast(list[Input | None], body.inputs if is_batch else [body.inputs]), predictor)
        rows = await ranked(texts, None, "none" if body.raw_scores else None)
        return _json(rows if is_batch else rows[0])

    @app.post("/classify")
    async def classify(request: Request) -> Response:
        body = await read_body(request, ClassifyBody)
        most = LIMITS.explained_texts if body.explain else LIMITS.texts
        texts = texts_in("texts", body.texts, predictor, most=most, takes_blanks=True)
        return _json(await batcher.answer(Question(body.top_k, body.explain), texts))

    uploads = Uploads(batcher, file_memory)
    for path in TASKS:
        app.post(path)(uploads.answer)

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return _json({"status": "ok"})

    @app.get("/info")
    async def info() -> Response:
        return _json(description)

    @app.get("/metrics")
    async def for_prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if sites.origins:  # outside the gate, since a preflight carries no key
        app.add_middleware(
            CORSMiddleware,
            allow_origins=sites.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
        )
    return app
