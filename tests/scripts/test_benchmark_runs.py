"""The harness as a command, in a small repository of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.suites import HEAD_SETS

from .. import tiny

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="cells are forked")]
# It stands in for the package. It answers with one label or, once `KNOWS` says so, with the nearest row's.
CLASSIFIER = """
KNOWS = False


class TextClassifier:
    def __init__(self, epochs=None, **_):
        if epochs == -1:
            raise ValueError("epochs must not be negative")

    def fit(self, texts, labels):
        self.pairs = [(set(text.split()), label) for text, label in zip(texts, labels)]
        return self

    def predict(self, texts):
        return [max(self.pairs, key=lambda pair: KNOWS * len(pair[0] & set(text.split())))[1] for text in texts]
"""
FILES = {
    "hf_bert_blend/__init__.py": "from .classifier import TextClassifier\nRecipe = dict\n",
    "hf_bert_blend/__init__.pyi": "from .classifier import TextClassifier\nfrom .server import serve\n",
    "hf_bert_blend/classifier.py": CLASSIFIER,
    "hf_bert_blend/server.py": "serve = 1\n",
    "README.md": "Before.\n\n<!-- benchmark: accuracy -->\nstale words\n<!-- end -->\n\nAfter.\n",
}


class Repository:
    def __init__(self, root):
        self.root = root
        shutil.copytree(tiny.ROOT / "scripts" / "benchmarks", root / "scripts" / "benchmarks")
        for name, text in FILES.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text)
        (root / "data" / "trec").mkdir(parents=True)
        for name, rows in (("train", tiny.tickets(1200)), ("test", tiny.tickets(90, seed=1))):
            tiny.write_csv(root / "data" / "trec" / f"{name}.csv", rows)
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", "a"],
        ):
            subprocess.run(["git", *words], cwd=root, check=True, capture_output=True)

    def run(self, *words, sets="trec"):
        environment = os.environ | {"PYTHONPATH": str(self.root / "scripts")}
        command = [sys.executable, "-m", "benchmarks", *map(str, words), "--data", "data", "--sets", *sets.split()]
        return subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def cells(self, name="docs/benchmarks.jsonl"):
        return [json.loads(line) for line in (self.root / name).read_text().splitlines()]

    def stale(self):
        return {line.split(": ")[-1] for line in self.run("stale").stdout.splitlines() if line.startswith("  ")}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_a_change_is_held_against_the_commit_before_it_and_no_cell_is_run_twice(repository):
    options = ["check", "--sizes", 64, "--draws", 3]
    assert repository.run(*options, "--against", "default").returncode == 0 and len(repository.cells()) == 3
    repository.edit("hf_bert_blend/classifier.py", "KNOWS = False", "KNOWS = True")
    for _ in range(2):
        done = repository.run(*options, "--against", "@HEAD")
        assert "| All | 3 |" in done.stdout and "| better |" in done.stdout and len(repository.cells()) == 6

    done = repository.run(*options, "--against", "default", "--systems", "@HEAD epochs=1", "epochs=-1")
    assert done.returncode == 1 and done.stderr.count("FAILED. ValueError: epochs must not be negative") == 3
    assert "| worse |" in done.stdout and len(repository.cells()) == 9
    assert all(cell["machine"] and cell["figures"]["cpu_seconds"] >= 0 for cell in repository.cells())


def test_a_users_own_set_is_read_as_excel_saves_it_and_stays_out_of_the_repository(repository):
    path = shutil.copytree(repository.root / "data" / "trec", repository.root / "data" / "mine") / "train.csv"
    content, options = path.read_bytes(), ["check", "--against", "default", "--sizes"]
    path.write_bytes(b"\xef\xbb\xbf" + content)
    assert repository.run(*options, 20, sets="mine").returncode == 0 and not (repository.root / "docs").exists()
    assert [(cell["set"], cell["size"]) for cell in repository.cells("runs/results.jsonl")] == [("mine", 20)]
    assert "needs 1,250 different texts" in repository.run(*options, 1000, sets="mine").stderr
    assert "no condition 'smal'" in repository.run(*options, 20, sets="mine:smal").stderr
    assert "are: mine, trec" in repository.run(*options, 20, sets="mien").stderr
    for spoilt, cause in (
        (content.replace(b",", b";"), "It has ['text;label']"),
        (content + b"\xe9,a", "not in UTF-8"),
    ):
        path.write_bytes(spoilt)
        assert cause in repository.run(*options, 21, sets="mine").stderr


def test_a_system_that_cannot_be_fitted_stops_the_run_early(repository):
    done = repository.run("check", "--against", "default", "--systems", "epochs=-1", "--draws", 9, "--sizes", 16)
    assert done.returncode == 2 and done.stderr.count("FAILED") == 4 and not (repository.root / "docs").exists()


def test_a_table_holds_only_cells_whose_code_is_unchanged(repository):
    readme = repository.root / "README.md"
    for name in HEAD_SETS[1:]:
        shutil.copytree(repository.root / "data" / "trec", repository.root / "data" / name)
    assert (
        repository.run("accuracy", "tables", "--systems", "default", "tfidf", sets=" ".join(HEAD_SETS)).returncode == 0
    )
    text = readme.read_text()
    assert "`TextClassifier()`" in text and "| TF-IDF | 100.0" in text and "stale words" not in text
    assert text.startswith("Before.") and text.endswith("After.\n")

    repository.edit(
        "hf_bert_blend/classifier.py", "    def fit(", '    """A docstring."""\n\n    # A comment.\n    def fit('
    )
    repository.edit("hf_bert_blend/server.py", "1", "2")
    repository.edit("scripts/benchmarks/measures/peers.py", "min_epochs=20", "min_epochs=21")
    assert repository.stale() == set() and repository.run("tables", "--check").returncode == 0

    repository.edit("hf_bert_blend/classifier.py", "KNOWS = False", "KNOWS = True")
    assert repository.stale() == {"default"}
    assert repository.run("tables", "--check").returncode == 1 and readme.read_text() == text
    repository.run("tables")
    assert "| TF-IDF |" in readme.read_text() and "TextClassifier" not in readme.read_text()

    repository.edit("scripts/benchmarks/measures/rows.py", "TEST_ROWS = 1000", "TEST_ROWS = 50")
    assert repository.stale() == {"default", "tfidf"}
    repository.run("tables")
    assert "has not measured this" in readme.read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["check", "--against", "@nowhere"], "nowhere"),
        (["accuracy", "--systems", "setfti"], "Its peers are stock"),
        (["check", "--sizes", 17], "It has trec at"),
        (["shares"], "give --sizes too"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(repository, words, cause):
    done = repository.run(*words)
    assert done.returncode == 2 and cause in done.stderr and not (repository.root / "docs").exists()
