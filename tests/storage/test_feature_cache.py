import sqlite3
from contextlib import closing

import pytest

from hf_bert_blend import FitSettings, fit
from hf_bert_blend.auto import feature_cache as cache

from ..tiny import tickets

VALUES = {bytes([key]) * 16: bytes([key]) * 200 for key in range(1, 4)}
DAMAGE = {
    "some bytes": "CAST(substr(value, 1, 40) || randomblob(16) || substr(value, 57) AS BLOB)",
    "finite junk": "zeroblob(length(value))",
    "cut short": "substr(value, 1, 100)",
    "another text's": "(SELECT value FROM features WHERE rowid = 1)",
    "no checksum": "substr(value, 5)",
    "broken text": "CAST(x'fffe' AS TEXT)",
    "empty": "x''",
    "a number": "7",
    "nothing": "NULL",
}


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_BLEND_CACHE", str(tmp_path))
    return tmp_path / "features.sqlite"


def execute(file, *statement):
    with closing(sqlite3.connect(file)) as database, database:
        return database.execute(*statement).fetchall()


def recalled():
    return dict(cache.recall(list(VALUES)))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_unknown_until_it_is_written_again(file, damage):
    cache.remember(VALUES)
    whole = recalled()
    assert list(whole.values()) == list(VALUES.values())
    execute(file, f"UPDATE features SET value = {DAMAGE[damage]} WHERE rowid = 2")
    assert recalled() == {0: whole[0], 2: whole[2]}
    cache.remember(VALUES)
    assert recalled() == whole


def test_a_release_without_checksums_can_share_the_file(file):
    cache.remember({})
    key, value = next(iter(VALUES.items()))
    execute(file, "REPLACE INTO features VALUES (?, ?)", (key, value))
    assert not recalled()
    cache.remember(VALUES)
    assert execute(file, "SELECT value FROM features WHERE key = ?", (key,)) == [(value,)]


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_file_is_started_afresh(file, start):
    cache.remember(VALUES)
    content = file.read_bytes()
    file.write_bytes(content[:start].ljust(len(content), b"\xff"))
    assert not recalled()
    cache.remember(VALUES)
    assert len(recalled()) == len(VALUES)


def test_junk_in_the_cache_trains_the_same_model(file, encoder):
    def answers():
        settings = FitSettings(encoder=encoder, epochs=0)
        return fit(tickets(60), settings).predictor()(["late parcel", "refund please"])

    first = answers()
    assert execute(file, "SELECT count(*) FROM features") == [(63,)]  # the rows, and the labels' names
    execute(file, "UPDATE features SET value = randomblob(length(value)) WHERE rowid % 2")
    assert answers() == first
