"""The commands that put a model to work."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .. import shell
from ..errors import BertBlendError
from ..reporting import terminal
from ..settings import shipping as settings
from ..settings.serving import ServeSettings
from .commands import command, print_json


@command(settings.PredictSettings)
def predict(given: settings.PredictSettings, as_json: bool) -> None:
    """Label texts, the rows of a file, or lines on standard input."""
    from ..inference.predictor import Predictor
    from ..jobs.predict import predict_file, predict_rows

    texts, source, output, reading = given.texts, given.source, given.output, given.reading()
    if bool(texts) == bool(source) and (texts or sys.stdin.isatty()):
        raise BertBlendError("Give either texts or --input FILE, or send lines to standard input.")
    processes = None
    if "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        from ..training.processes import Processes

        if output is None or source in (None, "-"):
            raise BertBlendError("Several processes share a file's rows: give --input FILE and --output FILE.")
        processes = Processes(verbose=True)  # before the model, since it chooses this process's GPU
    if texts and texts != ["-"] and not given.explain:
        predictor = Predictor.for_texts(given.model, texts, given.target_precision)
    else:
        predictor = Predictor.from_pretrained(given.model, target_precision=given.target_precision)
    with ExitStack() as stack:
        rows: object = source
        if texts and texts != ["-"]:
            width = 2 if predictor.takes_pairs else 1
            if len(texts) % width:
                raise BertBlendError("This model takes pairs: give texts two at a time, or --input FILE.")
            rows = {name: texts[index::width] for index, name in enumerate(("text", "text_pair")[:width])}
            reading = {"text": "text", "text_pair": "text_pair" if width == 2 else None}
        elif source in (None, "-"):
            rows = Path(stack.enter_context(tempfile.TemporaryDirectory()), "standard input")
            with rows.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        if output is not None:
            counts = predict_file(
                predictor, rows, output, top_k=given.top_k, explain=given.explain, processes=processes, **reading
            )
            if processes and not processes.is_main:
                return
            if as_json:
                print_json({"output": str(output), **counts})
            else:
                terminal.show(f"Wrote {output}: " + ", ".join(f"{n:,} {name}" for name, n in counts.items()) + ".")
            return
        for _, text, found in predict_rows(
            predictor, rows, given.top_k, given.explain, not isinstance(rows, dict), reading
        )[1]:
            if as_json:
                print_json(found)
            else:
                terminal.show_prediction(text, found)


@command(settings.ExportSettings)
def export(given: settings.ExportSettings, as_json: bool) -> None:
    """Write an ONNX model that predicts without torch, or a stock one, checked against the original."""
    from ..jobs.export import export

    results = export(**vars(given))
    if as_json:
        print_json(results)
    elif given.stock:
        from ..exporting.stock_card import describe_stock

        terminal.show(*describe_stock(results), f"Next: bert-blend push {shell.quoted(given.output_dir)} REPO_ID")
    else:
        example = f'bert-blend predict {shell.quoted(given.output_dir)} "your text"'
        terminal.show(*terminal.describe_export(results), f"Next: {example}")


@command(ServeSettings)
def serve(given: ServeSettings) -> None:
    """Answer over HTTP, with a page for people. BERT_BLEND_API_KEY, if set, is the key that callers must send."""
    from ..jobs.serve import serve

    serve(**vars(given))


@command(settings.PushSettings)
def push(given: settings.PushSettings) -> None:
    """Upload a model to the Hub. Your rows and the report stay here."""
    from ..jobs.push import push

    terminal.show(f"Pushed to {push(**vars(given))}")


@command(settings.FolderSettings)
def upgrade(given: settings.FolderSettings) -> None:
    """Give a folder from an earlier release today's code. Its weights and scores stay as they are."""
    from ..jobs.upgrade import upgrade

    upgrade(**vars(given))
    terminal.show(f"{given.folder} has today's code, and loads on transformers 4.57 and later.")
