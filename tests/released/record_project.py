"""A labelling project for `record.py`, with every kind of step in it."""

import json
import lzma

from hf_bert_blend import Labeller, read_dataset

from .. import tiny


def contents(labeller):
    """All that must still be there."""
    rows = read_dataset(labeller.path)
    return {
        "files": labeller.files,
        "labels": labeller.labels,
        "rows": [[found["row"], found["labels"], found["is_persons"]] for found in labeller.search(count=None)],
        "groups": [[group[key] for key in ("size", "label", "is_skipped")] for group in labeller.groups()],
        "fair": rows.fair().numbers.tolist(),
        "last_change": list(labeller.last_change()),
    }


def record(target, scratch):
    rows = tiny.tickets(60)
    truth = {row["text"]: row["label"] for row in rows}
    inbox = tiny.write_csv(scratch / "inbox.csv", [{"Message": row["text"]} for row in rows[:45]])
    options = {"names": list(tiny.TOPICS), "encoder": tiny.save_encoder(scratch / "encoder")}
    Labeller.open(scratch / "project", inbox, **options).close()
    with Labeller.open(scratch / "project", list(truth)[40:]) as labeller:
        labeller.name_group(labeller.groups()[0]["id"], "好")
        labeller.skip_group(labeller.groups()[1]["id"])
        for question in labeller.next(25):
            labeller.answer(question["row"], truth[question["text"]])
        labeller.answer(question["row"], "billing")
        labeller.skip(labeller.next()[0]["row"])
        labeller.split("login", ["password", "locked"])
        found = contents(labeller)
        with labeller.store.writing() as store:
            store.write({}, {"encoder": None})
        store._database.execute("VACUUM")
    target.mkdir()
    (target / "project.xz").write_bytes(lzma.compress((scratch / "project").read_bytes()))
    (target / "expected.json").write_text(json.dumps(found) + "\n")
