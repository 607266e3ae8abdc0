import errno
import io
import pickle
import subprocess
import sys
import tempfile

import datasets
import pytest

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.commands.inspect import inspect
from hf_bert_blend.io.options import ReadOptions
from hf_bert_blend.io.reading import read_texts

from .. import seams
from ..files import ROWS, lines, read, saved


@pytest.mark.parametrize("in_memory", [10, 10**6])
def test_rows_pickle_with_their_unlabelled_texts(monkeypatch, in_memory):
    seams.change(monkeypatch, "bytes of rows in memory", in_memory)
    rows = read_dataset([{"text": "à voir", "label": None}, *ROWS, {"text": "later", "label": " "}])
    copy = pickle.loads(pickle.dumps(rows.without_repeats().select([2, 0])))
    assert list(copy) == [ROWS[2], ROWS[0]] and list(copy.unlabelled) == ["à voir", "later"]
    assert list(copy.sample(1).unlabelled[1:]) == ["later"] and copy.left_out_rows()["blank"] == [1, 38]


def test_an_empty_list_is_a_label_and_an_empty_cell_is_none():
    rows = read_dataset([{"text": f"remark {n}", "labels": cell} for n, cell in enumerate([["a"], [], None])])
    assert (rows.labels, list(rows.unlabelled)) == ([("a",), ()], ["remark 2"])


@pytest.mark.parametrize("header", ["text,label\n", "What they wrote,Sent to\n", ""])
def test_a_few_labels_below_thousands_of_unlabelled_rows(tmp_path, header):
    waiting = "".join(f"nobody has read remark number {n} of the survey yet,\n" for n in range(3000))
    rows = read(tmp_path, lines("{text},{label}", header + waiting))
    assert list(rows) == ROWS and len(rows.unlabelled) == 3000


def test_texts_are_found_as_in_training():
    source = [{"a": "wet wall", "b": "dry rot", "text": "not this"}, {"a": "half a pair", "b": ""}]
    assert list(read_texts(source, ReadOptions(), {"text": ["a"], "text_pair": "b"})) == [("wet wall", "dry rot")]
    assert list(read_texts(source, ReadOptions(), None)) == ["not this"]


def test_a_full_temporary_folder_is_named(monkeypatch):
    class Full(io.BytesIO):
        def flush(self):
            raise OSError(errno.ENOSPC, "No space left on device")

    seams.change(monkeypatch, "bytes of rows in memory", 10)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(BertBlendError, match="No space left.*TMPDIR"):
        read_dataset(ROWS)


def test_a_hub_dataset_that_needs_a_config_lists_them(tmp_path, monkeypatch):
    for name in ("north", "south"):
        saved(tmp_path / f"{name}.csv", lines("{text},{label}", "text,label\n"))
    configs = "".join(f"- config_name: {name}\n  data_files: {name}.csv\n" for name in ("north", "south"))
    saved(tmp_path / "README.md", f"---\nconfigs:\n{configs}---\n")
    load = datasets.load_dataset
    monkeypatch.setattr(
        datasets, "load_dataset", lambda _, *config: load(str(tmp_path), *config, cache_dir=tmp_path / "c")
    )
    for name in ("someone/faults", "someone/faults:east"):
        with pytest.raises(BertBlendError, match="someone/faults:north.*'north', 'south'"):
            read_dataset(name)


def test_reading_imports_no_torch(tmp_path):
    code = "import sys, hf_bert_blend; print(len(hf_bert_blend.read_dataset(sys.argv[1])), 'torch' in sys.modules)"
    path = saved(tmp_path / "a.csv", lines("{text},{label}"))
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).split() == ["36", "False"]


def test_rows_of_several_files_are_counted_apart(tmp_path):
    first = saved(tmp_path / "a.csv", "text,label\nwater drips in,damp\nnot known yet,\n,damp\n")
    second = saved(tmp_path / "b.csv", "text,label\ncold air blows,draught\nnor is this,\nwater drips in,damp\n")
    _, lines = inspect([first, second])
    assert "  Unlabelled: 2 rows have a text and no label." in lines
    assert [line for line in lines if "Left out" in line] == [
        f"  Left out, blank: 1 (row 4 of {first}).",
        f"  Left out, duplicate: 1 (row 4 of {second}).",
    ]
