"""Shards, kills and several processes."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset

from hf_bert_blend import BertBlendError, Predictor, predict_file

from .. import seams
from ..files import saved
from ..tiny import tickets, two_processes, write_csv

ROWS = [{"id": number, "text": row["text"]} for number, row in enumerate(tickets(120))]
LAUNCHED = """
import os, pathlib, pytest, sys
from hf_bert_blend import Predictor
from hf_bert_blend.commands.main import main
sys.path.insert(0, os.getcwd())
from tests import seams

for setting in ("rows of a chunk", "rows worth resuming"):
    seams.change(pytest.MonkeyPatch(), setting, 20)
answer = Predictor.__call__

def counted(self, texts, **options):
    with pathlib.Path(__file__).with_suffix("." + os.environ["RANK"]).open("a") as file:
        file.write("x" * len(texts))
    return answer(self, texts, **options)

Predictor.__call__ = counted
main()
"""


class Mortal(Predictor):
    """It counts the rows that it answers, and is stopped once it has answered `life` of them."""

    life, answered = None, 0

    def __call__(self, texts, **options):
        if self.answered == self.life:
            raise KeyboardInterrupt
        self.answered += len(texts)
        return super().__call__(texts, **options)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    seams.change(monkeypatch, "rows of a chunk", 20)
    seams.change(monkeypatch, "rows worth resuming", 20)


def stopped_halfway(folder, source, output):
    model = Mortal.from_pretrained(folder)
    model.life = 60
    with pytest.raises(KeyboardInterrupt):
        predict_file(model, source, output)
    assert not output.exists()


def test_a_stopped_run_carries_on_and_redoes_only_a_damaged_or_changed_chunk(router, tmp_path):
    source, output, model = write_csv(tmp_path / "in.csv", ROWS), tmp_path / "out.csv", Mortal.from_pretrained(router)
    stopped_halfway(router, source, output)
    newest = max((tmp_path / ".out.csv.progress").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    newest.write_bytes(newest.read_bytes()[:-9])
    write_csv(source, [{"id": 0, "text": "reset my password"}, *ROWS[1:]])
    assert predict_file(model, source, output) == predict_file(router, source, tmp_path / "unbroken.csv")
    assert model.answered == 100 and output.read_bytes() == (tmp_path / "unbroken.csv").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv", "unbroken.csv"]


@pytest.mark.parametrize("change", ["weights", "option", "target"])
def test_answers_of_another_model_or_option_are_not_carried_on(router, tmp_path, change):
    folder = shutil.copytree(router, tmp_path / "model")
    stopped_halfway(folder, ROWS, tmp_path / "out.csv")
    if change == "weights":
        weights = (folder / "model.safetensors").read_bytes()
        saved(folder / "new", weights[:-4] + bytes([weights[-4] ^ 1]) + weights[-3:]).replace(
            folder / "model.safetensors"
        )
    model = Mortal.from_pretrained(folder, target_precision=0.8 if change == "target" else None)
    predict_file(model, ROWS, tmp_path / "out.csv", top_k=2 if change == "option" else None)
    assert model.answered == len(ROWS)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_shards_give_what_one_file_gives(router, tmp_path, kind):
    rows = [row | {"tags": [row["id"]] if row["id"] > 20 else None} for row in ROWS]

    def write(path, part):
        if kind == "parquet":
            pq.write_table(pa.Table.from_pylist(part, None if part else pq.read_schema(whole)), path)
        elif kind == "jsonl":
            path.write_text("".join(f"{json.dumps(row)}\n" for row in part))
        else:
            write_csv(path, part) if part else path.write_text("id,text,tags\n")

    (folder := tmp_path / "shards").mkdir()
    write(whole := tmp_path / f"whole.{kind}", rows)
    for number in range(13):
        write(folder / f"train-{number}.{kind}", rows[10 * number - 10 : 10 * number] if number else [])
    (folder / "_SUCCESS").touch()
    outputs = [tmp_path / f"{name}.{kind}" for name in "ab"]
    assert predict_file(router, whole, outputs[0]) == predict_file(router, folder, outputs[1])
    first, second = (pq.read_table(path).to_pylist() if kind == "parquet" else path.read_text() for path in outputs)
    assert first == second


def test_shards_with_other_columns_are_refused_and_splits_are_not_shards(router, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    write_csv(folder / "a.csv", ROWS[:5])
    write_csv(folder / "b.csv", [{"text": "late parcel", "number": 6}])
    with pytest.raises(BertBlendError, match=r"b\.csv has the columns"):
        predict_file(router, folder, tmp_path / "out.csv")
    (folder / "a.csv").rename(folder / "train.csv")
    (folder / "b.csv").rename(folder / "test.csv")
    assert sum(predict_file(router, folder, tmp_path / "out.csv").values()) == 1


@pytest.mark.slow
def test_two_processes_share_what_is_left_and_write_what_one_would(router, tmp_path):
    source, output = write_csv(tmp_path / "in.csv", ROWS), tmp_path / "out.csv"
    counts = predict_file(router, source, tmp_path / "alone.csv")
    stopped_halfway(router, source, output)
    arguments = ["predict", router, "--input", source, "--output", output, "--json"]
    printed = two_processes(saved(tmp_path / "run.py", LAUNCHED), *arguments, launcher="accelerate")
    assert json.loads(printed) == {"output": str(output), **counts}
    assert [len((tmp_path / f"run.{rank}").read_text()) for rank in (0, 1)] == [20, 40]
    assert output.read_bytes() == (tmp_path / "alone.csv").read_bytes()


def test_a_predictor_labels_a_dataset(router):
    predictor = Predictor.from_pretrained(router)
    labelled = Dataset.from_list(ROWS).map(lambda batch: {"prediction": predictor(batch)}, batched=True, batch_size=50)
    assert [row["label"] for row in labelled["prediction"]] == [row["label"] for row in predictor(ROWS)]
