import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from hf_bert_blend import BertBlendError, Labeller

from ..files import lines_of, posix_only, saved
from ..tiny import python
from .conftest import ROWS, answer, write_inbox

# The project alone, which starts in a moment since it needs no encoder.
OPENED = """
import sys
from pathlib import Path
from hf_bert_blend.labelling.project import Project
from hf_bert_blend.io.project_store import Store
project = Project(Store(Path(sys.argv[1])))
"""


def test_every_answer_that_returned_survives_a_kill(labeller):
    code = OPENED + "while True:\n    for row in range(2, 300): project.answer(row, 'a'); print(row, flush=True)"
    with subprocess.Popen([sys.executable, "-c", code, labeller.path], stdout=subprocess.PIPE) as process:
        said = [int(process.stdout.readline()) for _ in range(40)]
        process.kill()
        said += map(int, process.stdout.read().split())
    with Labeller.open(labeller.path) as later:
        assert len(set(said)) <= later.answers <= len(set(said)) + 1
        later.answer(301, "b")
    assert [path.name for path in labeller.path.parent.glob("project*")] == ["project"]


@posix_only
def test_a_full_disk_refuses_the_answer_and_takes_it_once_there_is_room(labeller):
    code = """
import resource, signal
from hf_bert_blend import BertBlendError
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (project.path.stat().st_size, -1))
for row in range(2, 300):
    try:
        project.answer(row, f"label {row}")
    except BertBlendError as error:
        print(row - 2, project.answers, len(project.labels), error)
        break
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
project.answer(row, "later")
"""
    given, answers, labels, message = python("-c", OPENED + code, labeller.path).split(" ", 3)
    assert given == answers == labels and "Make room on the disk" in message
    assert labeller.answers == int(given) + 1 and labeller.labels["later"] == 1


def test_two_programs_on_one_project_lose_none_of_each_others_answers(labeller):
    with Labeller.open(labeller.path) as other, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: (labeller, other)[row % 2].answer(row, f"label {row % 7}"), range(2, 72)))
        assert other.labels == labeller.labels and sorted(other.labels.values()) == [10] * 7
        change, _ = other.last_change()
        labeller.answer(100, "later")
        with pytest.raises(BertBlendError, match="Nothing was undone"):
            other.undo(change)


def test_answers_follow_their_texts_when_the_source_is_changed_or_gone(labeller, inbox, tmp_path):
    for row in range(2, 12):
        labeller.answer(row, f"row {row}")
    write_inbox(inbox, [{"text": "hello again"}, *ROWS[:0:-1]])
    Labeller.open(labeller.path, inbox).close()
    inbox.unlink()
    for file, texts in enumerate((ROWS, [{"text": "hello again"}, *ROWS[:0:-1]])):
        labeller.export(tmp_path / "out.csv", file)
        rows = lines_of(tmp_path / "out.csv")
        assert [row["Message"] for row in rows] == [row["text"] for row in texts]
        own = {row["Message"]: row["final_label"] for row in rows if row["labelled_by"].startswith("person")}
        assert own == {ROWS[at]["text"]: f"row {at + 2}" for at in range(file, 10)}


def test_a_mistake_makes_no_project_and_replaces_no_file(tmp_path, inbox, encoder):
    content = inbox.read_bytes()
    for project, data, options, message in (
        (inbox, inbox, {}, "is not a labelling project"),
        (tmp_path, inbox, {}, "is not a labelling project"),
        ("new", None, {}, "There is no project"),
        ("new", inbox, {"text": "nope"}, "no column 'nope'"),
        ("new", inbox, {"label": "nope"}, "no column 'nope'"),
        ("new", inbox, {"names": ["one"]}, "two labels or more"),
        ("new", inbox, {"encoder": tmp_path}, "encoder"),
        ("new", saved(tmp_path / "empty.csv", "text\n"), {}, "no rows"),
    ):
        with pytest.raises(BertBlendError, match=message):
            Labeller.open(tmp_path / project, data, **{"encoder": encoder} | options)
    assert inbox.read_bytes() == content and not (tmp_path / "new").exists()


def test_a_later_format_and_a_damaged_file_are_refused_by_name(labeller, tmp_path):
    answer(labeller, 3)
    damaged = saved(tmp_path / "damaged", labeller.path.read_bytes()[:5000])
    with pytest.raises(BertBlendError, match="damaged: database disk image is malformed"):
        Labeller.open(damaged)
    with closing(sqlite3.connect(labeller.path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(BertBlendError, match="format 2, from a later release"):
        Labeller.open(labeller.path)
