"""The tutorials' code, and a person who does the steps between by the true labels."""

import csv
import re
import shlex
from pathlib import Path

from hf_bert_blend import Labeller

from ..tiny import ROOT

ANSWERS = 200


def commands_of(name):
    """Yield each command as its words. A script is written, to the file that its first line names, when it is met."""
    page = (ROOT / "docs" / "tutorials" / f"{name}.md").read_text(encoding="utf-8")
    for language, code in re.findall(r"^```(bash|python)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "python":
            Path(code.split()[1]).write_text(code, encoding="utf-8")
        else:
            yield from map(shlex.split, code.splitlines())


def label_in_the_page(words, truth, **options):
    """Do what the page of `bert-blend label FILE -o PROJECT` would."""
    _, _, source, flag, project = words
    assert flag == "-o"
    with Labeller.open(project, source, **options) as labeller:
        while labeller.answers < ANSWERS:
            for question in labeller.next(5):
                labeller.answer(question["row"], truth[question["text"]])


def fill_the_sheet(words, truth):
    """Answer the rows that `bert-blend review` has asked for."""
    path = Path(words[words.index("--output") + 1])
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"corrected_label": truth[row["text"]] * bool(row["review_order"])} for row in rows)
