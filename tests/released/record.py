"""Record a release, with that release's package first on the path: `python -m tests.released.record COMMIT`.

What it writes is never made again. A later release adds a folder of its own.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from hf_bert_blend import Predictor, export, train

from .. import tiny
from . import surface

TEXTS = ["refund", "why is my parcel still late today", "please help " * 99 + "password locked", "好 invoice!"]


def record(target, scratch):
    encoder, models = tiny.save_encoder(scratch / "encoder", layers=2), scratch / "models"
    rows = tiny.tickets(500, noise=0.02)
    for head in tiny.HEADS:
        options = {"epochs": 2, "head": head, "learning_rate": 2e-3}
        train(rows[:200], models / head, encoder=encoder, validation=rows[200:], **options)
    train(tiny.tagged_tickets(400), models / "multi_label", encoder=encoder, epochs=1)
    train(tiny.priced_pairs(100), models / "regression", encoder=encoder, epochs=4)
    train(rows[:90], models / "mpnet", encoder=tiny.save_encoder(scratch / "mpnet", "mpnet", layers=2), epochs=1)
    export(models / "blend", models / "onnx")
    export(models / "blend", models / "int8", int8=True)
    train(tiny.tickets(600, noise=0.02), models / "frozen", encoder=encoder, epochs=0)
    assert export(models / "frozen", models / "fastest", fastest=True, within=2)["export"]["exits"]

    expected = {}
    for folder in sorted(models.iterdir()):
        predictor = Predictor.from_pretrained(folder)
        inputs = [{"text": "hello", "text_pair": text} for text in TEXTS] if predictor.takes_pairs else TEXTS
        expected[folder.name] = {"inputs": inputs, "predictions": predictor(inputs)}
    found = {"python": surface.python_names(), "flags": surface.flags(), "json": surface.json_keys(encoder, scratch)}
    found["routes"] = surface.routes(models / "blend")
    target.mkdir()
    shutil.make_archive(target / "models", "xztar", models, owner="root", group="root")
    for name, content in (("expected", expected), ("surface", found)):
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        (target / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(__file__).parent / sys.argv[1], Path(folder))
