"""The labelling page's routes. Each is one call to the `Labeller`. They are the page's own, and may change with it."""

import json
import tempfile
from asyncio import to_thread
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from secrets import compare_digest
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from pydantic import TypeAdapter, ValidationError, validate_call
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..base import shell
from ..base.errors import BertBlendError, spelling_flags
from ..base.texts import shown
from ..io.formats.files import check_format
from ..io.project_store import UNANSWERED
from ..server.gate import error_response
from ..server.guarded_app import PAGE_FOLDER, PAGE_HEADERS, guarded_app
from ..server.sites import Sites
from .labeller import Labeller
from .listings import Kind, other_cells
from .project import Outdated
from .records import LabelledText
from .training_job import TrainingJob

_NO_TOKEN = "Open the whole address that `bert-blend label` printed. It is new each time that the command starts."
_SHOWN_MATCHES = 50
_SHOWN_ANSWERS = 500
_SHOWN_CELL = 2000  # characters
_LATEST_ANSWERS = 6
# The page calls these of the `Labeller`'s methods as they are.
_DIRECT = """skip undo redo accept rename delete split allow_several disagreements name_group skip_group split_group
    merge_groups regroup status score_curve"""
_ARGUMENTS = TypeAdapter(dict[str, Any])
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"


def _listed(rows: list[LabelledText], most: int | None) -> dict[str, Any]:
    return {"total": len(rows), "rows": [row | {"text": shown(row["text"])} for row in rows[:most]]}


class Actions:
    """What the page may ask, as `POST /api/NAME` with the arguments in JSON."""

    def __init__(self, labeller: Labeller, job: TrainingJob) -> None:
        self._labeller = labeller
        self._job = job
        self._cells: dict[int, dict[int, list[tuple[str, str]]]] = {}  # by file and row

    def state(self) -> None:
        """Every answer carries the project's state, so this has nothing to add."""

    def next(self, random: bool, row: int | None = None) -> object:
        labeller = self._labeller
        with labeller.store.reading() as store:
            for question in labeller.next(random=random, wait=False) if row is None else [labeller.question(row)]:
                file, number = labeller.place_of(question["row"])
                answer = store.answers.get(store.key_of[question["row"]], UNANSWERED)
                where = f"Row {number:,} of {file.name}"
                labels = {"labels": answer.labels, "persons_labels": answer.persons_labels}
                return [{**question, **labels, "is_persons": answer.is_persons, "where": where}]
        return []

    def answer(self, row: int, labels: list[str], new: list[str], again: bool = False) -> None:
        """Store an answer. Its labels must exist unless they are `new`, and it must be the first unless `again`."""
        with self._labeller.store.reading() as store:
            if not again and row in store.key_of and store.answers.get(store.key_of[row], UNANSWERED).is_persons:
                raise Outdated("That text was answered in another tab, and the answer stays. Search finds it.")
            if gone := set(labels) - set(new) - store.labels.keys():
                raise Outdated(f"There is no label {min(gone)!r}. It may have been renamed or deleted.")
            self._labeller.answer(row, labels)

    def search(self, query: str, by_meaning: bool = False) -> object:
        matches = self._labeller.search(query, by_meaning=by_meaning, count=_SHOWN_MATCHES if by_meaning else None)
        return _listed(matches, _SHOWN_MATCHES)

    def with_label(self, label: str, kind: Kind) -> object:
        return _listed(self._labeller.with_label(label, kind), _SHOWN_ANSWERS)

    def in_group(self, group: int) -> object:
        return _listed(self._labeller.in_group(group), None)

    def predicted(self) -> object:
        return self._labeller.predicted_counts()

    def cells(self, row: int) -> object:
        """Give the other cells of the first row that has this one's text. Each file is read once."""
        with self._labeller.store.reading() as store:
            file, number = self._labeller.place_of(row)
            content = None if file.id in self._cells else store.content_of(file)
        if content is not None:
            self._cells[file.id] = other_cells(file, content)
        return [(name, shown(value, _SHOWN_CELL)) for name, value in self._cells[file.id].get(number, [])]

    def accept_matches(self, query: str, without: list[int], label: str) -> object:
        rows = {match["row"] for match in self._labeller.search(query, count=None)}
        return self._labeller.accept(rows - set(without), label)

    def groups(self) -> object:
        groups = self._labeller.groups(wait=False)
        return [group | {"examples": [shown(text, 200) for text in group["examples"]]} for group in groups]

    def train(self, quick: bool) -> None:
        """Start training. The quick model is frozen, on the encoder whose features are in the cache."""
        if sum(map(bool, self._labeller.labels.values())) < 2:
            raise BertBlendError("A model needs your own answers, with two labels or more. Give some under Answer.")
        if quick:
            encoder = self._labeller.progress()["encoder"]
            self._job.start(encoder=encoder, teacher=encoder, epochs=0)
        else:
            self._job.start(encoder=self._labeller.store.facts.get("encoder"))


def _state(labeller: Labeller) -> dict[str, Any]:
    with labeller.store.reading() as store:
        texts = Counter(name for answer in store.answers.values() for name in answer.labels)
        undone = store.undone_change()
        return labeller.progress() | {
            "project": labeller.path.name,
            "files": labeller.files,
            "labels": [
                (name, answers, texts[name], texts[name] - answers) for name, answers in labeller.labels.items()
            ],
            "answers": labeller.answers,
            "recent": _listed(labeller.latest_answers(_LATEST_ANSWERS), None)["rows"],
            "takes_several": store.takes_several,
            "last_change": store.last_change(),
            "undone": undone and undone.description,
            "command": shell.command(["bert-blend", "label", "-o", labeller.path]),
        }


def _download(labeller: Labeller, file: int) -> Response:
    names = labeller.files
    if not 0 <= file < len(names):
        raise HTTPException(404, "The project has no such file.")
    name = Path(names[file].removesuffix(".gz"))
    try:
        check_format(name)
    except BertBlendError:
        name = name.with_suffix(".xlsx")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name.stem}-labelled{name.suffix.replace('.txt', '.csv')}")
        labeller.export(path, file)
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(path.name, errors='replace')}"}
        return Response(path.read_bytes(), media_type="application/octet-stream", headers=PAGE_HEADERS | headers)


def create_labelling_app(labeller: Labeller, key: str | None = None, sites: Sites | None = None) -> FastAPI:
    job = TrainingJob(labeller)
    owner = Actions(labeller, job)
    actions: dict[str, Callable[..., object]] = {
        name: validate_call(getattr(owner, name)) for name in vars(Actions) if not name.startswith("_")
    }
    actions |= {name: validate_call(getattr(labeller, name)) for name in _DIRECT.split()}
    actions |= {"training": validate_call(job.state), "stop_training": validate_call(job.stop)}

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        job.stop()

    own = (Path(__file__).parent / "page").glob("*.*")
    app = guarded_app([PAGE_FOLDER / "common.js", *own], key, sites or Sites(), lifespan=lifespan)

    @app.post("/api/{name}")
    async def act(name: str, request: Request) -> Response:
        if name not in actions:
            raise HTTPException(404, "There is no such action.")
        arguments = _ARGUMENTS.validate_json(await request.body())
        answer = await to_thread(lambda: {"result": actions[name](**arguments), "state": _state(labeller)})
        return Response(json.dumps(answer), media_type="application/json")

    @app.get("/export")
    def export(file: int) -> Response:
        return _download(labeller, file)

    @app.get("/report")
    def report() -> Response:
        if not (path := job.report()):
            raise HTTPException(404, "No model has been trained yet.")
        headers = PAGE_HEADERS | {"Content-Security-Policy": _REPORT_POLICY}
        return Response(path.read_bytes(), media_type="text/html", headers=headers)

    @app.exception_handler(ValidationError)
    async def malformed(*_: object) -> Response:
        return error_response(400, "Those are not this action's arguments. Reload the page.")

    @app.exception_handler(BertBlendError)
    async def explained(_: Request, error: BertBlendError) -> Response:
        with spelling_flags():
            return error_response(409 if isinstance(error, Outdated) else 422, str(error))

    return app


def behind_token(app: ASGIApp, token: str, ticket: str) -> ASGIApp:
    """Serve `app` under /TOKEN/ alone, since every account on the machine can reach its port.

    /TICKET leads there once. It is for starting a browser, whose arguments other accounts can read.
    """
    tickets = [ticket]

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            given, slash, rest = scope["path"][1:].partition("/")
            is_token, is_ticket = (compare_digest(given.encode(), own.encode()) for own in (token, ticket))
            if (is_token and not slash) or (is_ticket and tickets and tickets.pop()):
                return await RedirectResponse(f"/{token}/")(scope, receive, send)
            if not is_token:
                return await error_response(403, _NO_TOKEN)(scope, receive, send)
            scope = {**scope, "path": f"/{rest}"}
        return await app(scope, receive, send)

    return guarded
