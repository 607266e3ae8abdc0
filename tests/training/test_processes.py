import json
import sys

import pytest
import torch

from hf_bert_blend import evaluate

from ..tiny import HEADS, ROOT, new_model, python, tickets, two_processes, write_csv

pytestmark = pytest.mark.slow


def test_one_step_of_two_processes_equals_one_of_one(steady_encoder, tmp_path):
    python("-m", "tests.training.two_processes", steady_encoder, tmp_path, 1, cwd=ROOT)
    two_processes("-m", "tests.training.two_processes", steady_encoder, tmp_path, 2)
    alone, first, second = (torch.load(tmp_path / f"{name}.pt") for name in ("1-0", "2-0", "2-1"))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, alone, atol=1e-5, rtol=1e-4)
    key = "model.encoder.encoder.layer.0.output.dense.weight"
    assert all(not torch.equal(alone[head][key], new_model(steady_encoder).state_dict()[key]) for head in HEADS)


def test_the_command_runs_unchanged_under_a_launcher(encoder, tmp_path):
    rows = tickets(400, noise=0.1)
    files = [write_csv(tmp_path / f"{n}.csv", part) for n, part in enumerate((rows[:150], rows[150:299], rows[299:]))]
    options = ["--validation", files[1], "--test", files[2], "--encoder", encoder, "--epochs", 1, "--max-layers", 2]
    arguments = ["-m", "hf_bert_blend", "train", files[0], "-o", tmp_path / "m", *options, "--json"]
    results = json.loads(two_processes(*arguments, launcher="accelerate"))
    assert (results["processes"], results["layers"]) == (2, 2)
    assert sum(label["rows"] for label in results["per_label"]) == 101
    assert evaluate(tmp_path / "m", files[2])["metrics"] == pytest.approx(results["metrics"])
    assert not (tmp_path / "m" / "checkpoints").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the threads' names from /proc.")
def test_no_gloo_thread_lives_to_see_the_interpreter_end(encoder, tmp_path):
    (tmp_path / "run.py").write_text(
        f"""
import atexit, os, pathlib

def note():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    with open({str(tmp_path)!r} + "/threads" + os.environ["RANK"], "a") as file:
        print(any("gloo_run" in name for name in names), file=file)

atexit.register(note)  # the first registered is the last to run
from hf_bert_blend import train
train({tickets(60)!r}, {str(tmp_path / "m")!r}, encoder={encoder!r}, epochs=1, verbose=False)
note()
"""
    )
    two_processes(tmp_path / "run.py")
    found = [(tmp_path / f"threads{rank}").read_text().split() for rank in (0, 1)]
    if found[0][0] == "False" and torch.__version__ < "2.13":
        pytest.skip("This torch does not name gloo's threads.")
    assert found == [["True", "False"]] * 2
