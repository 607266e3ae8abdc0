import pytest

from hf_bert_blend import Labeller

from ..tiny import tickets, write_csv

ROWS = tickets(300)
TRUTH = {row["text"]: row["label"] for row in ROWS}


def answer(labeller, count, truth=TRUTH, **options):
    asked = []
    for _ in range(count):
        asked += labeller.next(**options)
        labeller.answer(asked[-1]["row"], truth[asked[-1]["text"]])
    return asked


def write_inbox(path, rows=ROWS):
    return write_csv(path, [{"ticket": f"T{at}", "Message": row["text"]} for at, row in enumerate(rows)])


@pytest.fixture
def inbox(tmp_path):
    return write_inbox(tmp_path / "inbox.csv")


@pytest.fixture
def labeller(tmp_path, inbox, encoder):
    with Labeller.open(tmp_path / "project", inbox, encoder=encoder) as opened:
        yield opened
