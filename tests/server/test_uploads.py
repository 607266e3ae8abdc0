"""Files sent to the server: what comes back, and that none can stop it."""

import io
import json
import re
import shutil
import tempfile
import threading
from base64 import b64decode

import openpyxl
import psutil
import pyarrow as pa
import pytest

from hf_bert_blend import Predictor, predict_file

from .. import seams
from ..files import LONG, after_rows, repeated, saved_ods, saved_parquet, saved_sheet, sheet_of
from ..tiny import slow, tickets, write_csv
from .running import serving, until

MANY = b"text\n" + b"refund my invoice\n" * 500


@pytest.fixture(scope="module")
def server(router):
    with serving(router) as client:
        yield client


def test_a_file_comes_back_after_its_progress_as_predict_writes_it(server, router, tmp_path):
    source = write_csv(tmp_path / "in.csv", tickets(150))
    counts = predict_file(router, source, tmp_path / "out.csv")
    *steps, last = server.uploaded("/file?name=../in.csv", source.read_bytes())
    assert steps == [{"done": done, "total": 150} for done in (64, 128, 150)]
    assert (last["name"], last["counts"]) == ("in.labelled.csv", counts)
    files = b64decode(last["base64"]), (tmp_path / "out.csv").read_bytes()
    found, wanted = ([line.split(b",")[:3] for line in content.splitlines()] for content in files)
    assert found == wanted


def test_a_workbook_keeps_text_as_text_and_a_bad_file_frees_its_place(server):
    for _ in range(3):
        assert server.uploaded("/file?name=mine.xlsx", b"PK, no more")[0]["error"].startswith("mine.xlsx is damaged")
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in (["a", "b"], ["late parcel", "=refund invoice"]):
        book.active.append(row)
    book.active["B2"].data_type = "s"
    book.save(content)
    last = server.uploaded("/file?name=mine.xlsx&text=b", content.getvalue())[-1]
    cells = openpyxl.load_workbook(io.BytesIO(b64decode(last["base64"]))).active[2][1:3]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=refund invoice", "s"), ("billing", "s")]


def test_a_preview_has_the_columns_and_asks_only_where_it_must(server):
    (found,) = server.uploaded(
        "/preview?name=a.csv&header=&text_position=&pair_position=", b"id,message\n1,refund my invoice\n2,late parcel\n"
    )
    assert (found["rows"], found["text_position"], found["needs"]) == (2, [2], None)
    assert found["columns"][1] == {"position": 2, "name": "message", "cells": ["refund my invoice", "late parcel"]}
    (found,) = server.uploaded("/preview?name=a.csv", b"a,b\n" + b"why is my parcel late,refund my invoice now\n" * 9)
    assert (found["text_position"], found["needs"]) == ([], "text")


SWELLING = {
    "a.ods": lambda folder: saved_ods(folder / "a.ods", 1_048_000, 1000),
    "a.parquet": lambda folder: saved_parquet(folder, repeated(LONG, 100_000), store_schema=False),
    "a.xlsx": lambda folder: saved_sheet(folder / "a.xlsx", sheet_of(), after_rows(f"<row>{'<c/>' * 3_000_000}</row>")),
}


@pytest.mark.parametrize("name", [slow("a.ods"), "a.parquet", slow("a.xlsx")])
def test_a_small_file_that_stands_for_gigabytes_is_refused(server, tmp_path, name):
    (found,) = server.uploaded(f"/file?name={name}", SWELLING[name](tmp_path).read_bytes())
    assert re.search("stray cell|expands to over", found["problem"])
    assert server.post("/classify", texts=["refund invoice"])[1][0]["label"] == "billing"


def test_the_cap_holds_for_a_file_that_every_other_limit_lets_through(router, tmp_path):
    content = saved_parquet(tmp_path, pa.array(["refund"])).read_bytes()
    with serving(router, file_memory=30_000_000) as server:
        assert "error" in server.uploaded("/file?name=a.parquet", content)[-1]
        assert server.raw("/health")[0] == 200


def test_too_many_rows_are_refused_before_any_is_labelled(server, monkeypatch):
    seams.limit_server(monkeypatch, file_rows=499)
    (found,) = server.uploaded("/file?name=a.csv", MANY)
    assert found["problem"] == "a.csv holds more than the limit of 499 rows. Split it into smaller files."


def test_a_file_that_is_too_slow_to_read_is_refused_and_leaves_nothing(server, monkeypatch, tmp_path):
    seams.limit_server(monkeypatch, reading_seconds=0.001)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (found,) = server.uploaded("/file?name=a.csv", MANY)
    assert "takes over 0.001 seconds" in found["problem"]
    until(lambda: not any(tmp_path.iterdir()))


def test_a_client_that_leaves_frees_its_place_and_ends_its_work(router):
    class Held(Predictor):
        go, rows = threading.Event(), []

        def __call__(self, texts, **options):
            self.rows += texts
            assert self.go.wait(60)
            return super().__call__(texts, **options)

    def readers():
        return set(psutil.Process().children()) - earlier

    earlier, request = set(psutil.Process().children()), b"POST /file?name=a.csv HTTP/1.1\r\nContent-Length: %d\r\n\r\n"
    with serving(Held.from_pretrained(router)) as server:
        with server.opened(request % len(MANY) + MANY), server.opened(request % len(MANY) + MANY):
            until(lambda: len(readers()) == 2 and Held.rows)
            assert server.raw("/file?name=a.csv", MANY)[0] == 429
        Held.go.set()
        until(lambda: not readers())
        assert len(Held.rows) < 1000
        assert server.uploaded("/file?name=a.csv", MANY)[-1]["counts"]["blank"] == 0


def test_another_model_copied_over_the_folder_changes_no_answer(router, tagger, tmp_path):
    def answers():
        rows = server.post("/classify", texts=[row["text"] for row in tickets(9)])
        return rows, json.loads(server.raw("/info")[1]), server.uploaded("/file?name=a.csv", MANY)[-1]

    with serving(shutil.copytree(router, tmp_path / "m")) as server:
        before = answers()
        shutil.copytree(tagger, tmp_path / "m", dirs_exist_ok=True)
        assert answers() == before
