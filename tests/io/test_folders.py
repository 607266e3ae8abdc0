"""Each file in a folder is read, or is named as skipped."""

import gzip

import pandas as pd
import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.io.options import ReadOptions
from hf_bert_blend.io.reading import open_texts, read_texts

from ..files import ROWS, saved

FRAME = pd.DataFrame(ROWS)


@pytest.mark.parametrize("stem", ["part", "train"])
def test_shards_in_several_formats(tmp_path, stem):
    FRAME[:6].to_csv(tmp_path / f"{stem}-1.csv", index=False)
    FRAME[6:12].to_csv(tmp_path / f"{stem}-2.csv.gz", index=False)
    FRAME[12:18].to_excel(tmp_path / f"{stem}-3.xlsx", index=False)
    FRAME[18:24][["label", "text"]].to_parquet(tmp_path / f"{stem}-4.parquet", index=False)
    FRAME[24:].to_json(tmp_path / f"{stem}-10.jsonl", orient="records", lines=True)
    saved(tmp_path / f"{stem}-11.csv.gz", gzip.compress(b""))
    rows = read_dataset(tmp_path)
    assert (list(rows), rows.doubts) == (ROWS, [])
    assert list(read_texts(tmp_path, ReadOptions(), None)) == list(FRAME.text)


def test_what_is_not_a_shard_is_named(tmp_path):
    for name in "ab":
        FRAME.to_csv(tmp_path / f"{name}.csv", index=False)
    for name in ("README.md", "more.csv.zst", "_SUCCESS"):
        saved(tmp_path / name, "something")
    saved(tmp_path / "info.json", '{"rows": 72}')
    rows = read_dataset(tmp_path)
    said = " ".join(rows.doubts)
    assert len(rows) == 72 and all(name in said for name in ("README.md", "more.csv.zst", "info.json"))


def test_a_repair_in_a_later_shard_is_announced(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    saved(tmp_path / "b.csv", 'text,label\nwet wall,damp\n"a 2" pipe",damp\n')
    assert any(note.startswith("b.csv: ") and "line 3" in note for note in read_dataset(tmp_path).notes)


def test_partitions_are_not_classes(tmp_path):
    for day, part in enumerate((FRAME[:20], FRAME[20:])):
        (tmp_path / f"day={day}").mkdir()
        part.to_parquet(tmp_path / f"day={day}" / "part-0.parquet", index=False)
    assert list(read_dataset(tmp_path)) == ROWS


def test_splits_and_files_that_are_not_read_are_named(tmp_path):
    for name in ("train", "test", "extra"):
        FRAME.to_csv(tmp_path / f"{name}.csv", index=False)
    assert "extra.csv" in read_dataset(tmp_path).doubts[0]
    assert "test split alone" in open_texts(tmp_path, ReadOptions(), None).table.doubts[-1]
    assert any("'unsupervised'" in note for note in read_dataset({"train": FRAME, "unsupervised": FRAME}).notes)


def test_one_split_in_two_formats_is_refused(tmp_path):
    FRAME.to_csv(tmp_path / "train.csv", index=False)
    FRAME.to_parquet(tmp_path / "train.parquet")
    with pytest.raises(BertBlendError, match="could each be the same split"):
        read_dataset(tmp_path)


def test_a_packed_file_that_is_cut_short(tmp_path):
    with pytest.raises(BertBlendError, match="cut short"):
        read_dataset(saved(tmp_path / "a.csv.gz", gzip.compress(FRAME.to_csv().encode())[:-20]))
