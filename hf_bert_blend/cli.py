"""Arguments and printing only. Each command imports its workflow when it runs, so `--help` is quick."""

import functools
import inspect
import io
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from . import __version__
from .data.columns import ColumnDoubt
from .errors import BertBlendError
from .reporting import terminal

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Data = Annotated[str, Argument(metavar="DATA", help="A file, a folder or a Hub dataset id.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A trained folder, an export or a Hub id.")]
Output = Annotated[Path, Option("--output-dir", "--output", "-o", metavar="DIR", help="The folder to write.")]
Test = Annotated[str | None, Option(metavar="FILE", help="Rows for the final score. Without it, some are held out.")]
Encoder = Annotated[str | None, Option(help="A Hub id or a folder, ours too. Without it, chosen to fit the text.")]
Epochs = Annotated[float | None, Option(help="Passes over the rows. 0 gives the warm start alone, in seconds.")]
MaxLength = Annotated[int | None, Option(help="Tokens kept of a text. Without it, follows the data.")]
Target = Annotated[float | None, Option(help="The share of `auto` answers that must be right, such as 0.98.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a model that is already in the folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

_READ_OPTIONS: dict[str, tuple[Any, str]] = {
    "text": (list[str], "The text column, by name or position from 1. Repeat it to join several."),
    "label": (list[str], "The label column. Repeat it for a 0/1 column for each label."),
    "text_pair": (str, "The column with the second text of a pair."),
    "label_sep": (str, "What stands between several labels in a cell."),
    "task": (str, "single_label, multi_label or regression."),
    "sheet": (str, "The workbook's sheet, by name or position."),
    "delimiter": (str, "The separator between cells: one character, or tab."),
    "encoding": (str, "Such as utf-8, gb18030 or cp1252."),
    "header": (bool, "Whether the first row names the columns."),
}


def _reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which arrive in its `**reading`."""
    signature = inspect.signature(command)
    panel = "Reading the data (guessed if left out)"
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, Option(help=text, rich_help_panel=panel, show_default=False)],
        )
        for name, (kind, text) in _READ_OPTIONS.items()
    ]
    parameters = [*list(signature.parameters.values())[:-1], *shared]

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        command(**options)

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _print_json(content: dict[str, Any]) -> None:
    content = {name: value for name, value in content.items() if name != "routing_evidence"}
    print(json.dumps(content, ensure_ascii=not sys.stdout.encoding.lower().startswith("utf")))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _about(version: Annotated[bool, Option("--version", callback=_print_version, help="Print it.")] = False) -> None:
    """A labelled file in, a Hugging Face text classifier out, with an honest account of how good it is."""


@app.command()
@_reads_data
def train(
    data: Data,
    output_dir: Output,
    test: Test = None,
    validation: Annotated[str | None, Option(metavar="FILE", help="Rows for calibration and routing.")] = None,
    encoder: Encoder = None,
    head: Annotated[str, Option(help="blend, pooler, blend_cnn or text_cnn.")] = "blend",
    epochs: Epochs = None,
    learning_rate: Annotated[float | None, Option(help="Without it, follows the encoder's width.")] = None,
    batch_size: Annotated[int | None, Option(help="Rows in a batch, for each process.")] = None,
    gradient_accumulation: Annotated[int | None, Option(help="Batches in a step.")] = None,
    class_weights: Annotated[str | None, Option(help="`balanced` makes every label count alike.")] = None,
    max_length: MaxLength = None,
    max_layers: Annotated[str | None, Option(metavar="N|auto", help="Distil into a shorter encoder.")] = None,
    target_precision: Target = 0.95,
    seed: Annotated[int, Option(help="Decides the split and the training.")] = 0,
    dataset_name: Annotated[str | None, Option(help="What the model card calls the data.")] = None,
    resume: Annotated[bool, Option("--resume", help="Carry on from the last whole checkpoint.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Train, calibrate and score a classifier, and write it with its report."""
    settings = {name: value for name, value in locals().items() if name not in ("as_json", "reading")}
    from .jobs.train import train

    results = train(**settings, **reading)
    if not _is_main_process():
        return
    if as_json:
        terminal.note(*(f"Caution: {caution}" for caution in results["cautions"]))
        _print_json(results)
        return
    terminal.show_results(results)
    example = "--input FILE" if results["pairs"] else '"your text"'
    terminal.show("", f"Report: {output_dir / 'report' / 'index.html'}")
    terminal.show(f"Next:   bert-blend predict {shlex.quote(str(output_dir))} {example}")


@app.command()
@_reads_data
def predict(
    model: Model,
    texts: Annotated[list[str] | None, Argument(metavar="[TEXT]...", help="Two at a time for a pair model.")] = None,
    source: Annotated[str | None, Option("--input", "-i", metavar="FILE", help="Or - for standard input.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="The input, with answers.")] = None,
    top_k: Annotated[int | None, Option(help="Also give this many best labels.")] = None,
    explain: Annotated[bool, Option("--explain", help="Show the words that drove each answer.")] = False,
    target_precision: Target = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Label texts, the rows of a file, or lines on standard input."""
    from .inference.predictor import Predictor
    from .jobs.predict import predict_file, predict_rows

    if bool(texts) == bool(source) and (texts or sys.stdin.isatty()):
        raise BertBlendError("Give either texts or --input FILE, or send lines to standard input.")
    predictor = Predictor.from_pretrained(model, target_precision=target_precision)
    with tempfile.TemporaryDirectory() as scratch:
        rows: Any = source
        if texts and texts != ["-"]:
            width = 2 if predictor.takes_pairs else 1
            if len(texts) % width:
                raise BertBlendError("This model takes pairs: give texts two at a time, or --input FILE.")
            rows = {name: texts[index::width] for index, name in enumerate(("text", "text_pair")[:width])}
            reading = {"text": "text", "text_pair": "text_pair" if width == 2 else None}
        elif source in (None, "-"):
            rows = Path(scratch, "standard input")
            with rows.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        if output is not None:
            counts = predict_file(predictor, rows, output, top_k=top_k, explain=explain, **reading)
            if as_json:
                _print_json({"output": str(output), **counts})
            else:
                terminal.show(
                    f"Wrote {output}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()) + "."
                )
            return
        for _, text, found in predict_rows(predictor, rows, top_k, explain, rows is source, reading)[1]:
            if as_json:
                _print_json(found)
            else:
                terminal.show_prediction(text, found)


@app.command()
@_reads_data
def evaluate(
    model: Model,
    data: Data,
    output_dir: Annotated[Path | None, Option("--output-dir", "--output", "-o", help="Write a report here.")] = None,
    target_precision: Target = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Score a model on labelled rows."""
    from .jobs.evaluate import evaluate

    results = evaluate(model, data, output_dir, target_precision=target_precision, **reading)
    (_print_json if as_json else terminal.show_results)(results)
    if output_dir:
        terminal.note(f"Report: {output_dir / 'report' / 'index.html'}")


@app.command()
@_reads_data
def compare(
    data: Data,
    output_dir: Output,
    test: Test = None,
    encoder: Encoder = None,
    heads: Annotated[str, Option(help="The heads, joined by commas.")] = "blend,pooler",
    seeds: Annotated[int, Option(help="Runs of each head.")] = 3,
    epochs: Epochs = None,
    max_length: MaxLength = None,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Find out whether one head is better than another on your data. Run it again to resume."""
    settings = {name: value for name, value in locals().items() if name not in ("as_json", "reading")}
    from .jobs.compare import compare

    results = compare(**settings, **reading)
    if _is_main_process():
        (_print_json if as_json else terminal.show_comparison)(results)
        terminal.note(f"Plot: {output_dir / 'comparison.svg'}")


@app.command(name="inspect")
@_reads_data
def inspect_data(data: Data, as_json: Json = False, **reading: Any) -> None:
    """Show what would be read from the data, without training."""
    from .jobs.inspect import inspect

    summary, description = inspect(data, **reading)
    if as_json:
        terminal.note(*description)
        _print_json(summary)
    else:
        terminal.show_inspection(summary, description)


@app.command()
@_reads_data
def export(
    model: Model,
    output_dir: Output,
    int8: Annotated[bool, Option("--int8", help="Quantise. Refused if it loses over a point.")] = False,
    data: Annotated[str | None, Option(metavar="FILE", help="Labelled rows, not trained on, to check with.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **reading: Any,
) -> None:
    """Write an ONNX model that predicts without torch, checked against the original."""
    from .jobs.export import describe_check, export

    results = export(model, output_dir, int8=int8, data=data, overwrite=overwrite, **reading)
    if as_json:
        _print_json(results)
    else:
        terminal.show(*describe_check(results), f'Next: bert-blend predict {shlex.quote(str(output_dir))} "your text"')


@app.command()
def push(
    folder: Annotated[Path, Argument(metavar="DIR", help="A trained folder.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="Such as me/tickets.")],
    public: Annotated[bool, Option("--public", help="Without it, the repo is private.")] = False,
) -> None:
    """Upload a model to the Hub. Your rows and the report stay here."""
    from .jobs.push import push

    terminal.show(f"Pushed to {push(folder, repo_id, public=public)}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the user's script
    try:
        app(prog_name="bert-blend")
    except (BertBlendError, PermissionError) as error:
        if _is_main_process():
            terminal.note(*f"Error: {error}".split("\n"))
            if isinstance(error, ColumnDoubt) and error.flags:
                terminal.note("", "  " + shlex.join(["bert-blend", *sys.argv[1:], *error.flags]))
        sys.exit(2)
