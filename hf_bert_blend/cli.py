"""Arguments and printing only. Each command imports its job when it runs, so `--help` is quick."""

import inspect
import io
import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, TypeVar, get_args

import typer

from . import __version__, settings
from .data.columns import ColumnDoubt
from .errors import BertBlendError
from .options import Flag
from .reporting import terminal

Settings = TypeVar("Settings")
app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _for_typer(field: inspect.Parameter, kind: object, flag: Flag) -> inspect.Parameter:
    if flag.is_argument:
        taken = typer.Argument(help=flag.help, metavar=flag.metavar)
    else:
        shown = {"help": flag.help, "metavar": flag.metavar, "rich_help_panel": flag.panel}
        taken = typer.Option(*flag.names, **shown, show_default=field.default is not None)  # type: ignore[arg-type]
    default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
    return field.replace(kind=field.KEYWORD_ONLY, default=default, annotation=Annotated[flag.typed_as or kind, taken])


def _command(kind: Callable[..., Settings]) -> Callable[[Callable[..., None]], None]:
    """Add a command whose arguments and options are the fields of `kind`, with --json if it takes `as_json`."""

    def add(run: Callable[..., None]) -> None:
        fields = inspect.signature(kind).parameters.values()
        parameters = [_for_typer(field, *get_args(field.annotation)) for field in fields if _has_flag(field)]
        if own := inspect.signature(run).parameters.get("as_json"):
            parameters.append(_for_typer(own.replace(default=False), bool, Flag("Print JSON.", names=("--json",))))

        def command(**given: object) -> None:
            printing = {"as_json": given.pop("as_json")} if own else {}
            run(kind(**given), **printing)

        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(run.__name__.removesuffix("_data"), help=run.__doc__)(command)

    return add


def _has_flag(field: inspect.Parameter) -> bool:
    return any(isinstance(part, Flag) for part in get_args(field.annotation))


def _is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _print_json(content: Mapping[str, object]) -> None:
    content = {name: value for name, value in content.items() if name != "routing_evidence"}
    print(json.dumps(content, ensure_ascii=not sys.stdout.encoding.lower().startswith("utf")))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print it.")] = False,
) -> None:
    """A labelled file in, a Hugging Face text classifier out, with an honest account of how good it is."""


@_command(settings.TrainSettings)
def train(given: settings.TrainSettings, as_json: bool) -> None:
    """Train, calibrate and score a classifier, and write it with its report."""
    from .jobs.train import train

    results = train(**vars(given))
    if not _is_main_process():
        return
    if as_json:
        terminal.note(*(f"Caution: {caution}" for caution in results["cautions"]))
        _print_json(results)
        return
    terminal.show_results(results)
    example = "--input FILE" if results["pairs"] else '"your text"'
    terminal.show("", f"Report: {Path(given.output_dir, 'report', 'index.html')}")
    terminal.show(f"Next:   bert-blend predict {shlex.quote(str(given.output_dir))} {example}")


@_command(settings.PredictSettings)
def predict(given: settings.PredictSettings, as_json: bool) -> None:
    """Label texts, the rows of a file, or lines on standard input."""
    from .inference.predictor import Predictor
    from .jobs.predict import predict_file, predict_rows

    texts, source, output, reading = given.texts, given.source, given.output, given.reading()
    if bool(texts) == bool(source) and (texts or sys.stdin.isatty()):
        raise BertBlendError("Give either texts or --input FILE, or send lines to standard input.")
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
            counts = predict_file(predictor, rows, output, top_k=given.top_k, explain=given.explain, **reading)
            if as_json:
                _print_json({"output": str(output), **counts})
            else:
                terminal.show(f"Wrote {output}: " + ", ".join(f"{n:,} {name}" for name, n in counts.items()) + ".")
            return
        for _, text, found in predict_rows(
            predictor, rows, given.top_k, given.explain, not isinstance(rows, dict), reading
        )[1]:
            if as_json:
                _print_json(found)
            else:
                terminal.show_prediction(text, found)


@_command(settings.EvaluateSettings)
def evaluate(given: settings.EvaluateSettings, as_json: bool) -> None:
    """Score a model on labelled rows."""
    from .jobs.evaluate import evaluate

    (_print_json if as_json else terminal.show_results)(evaluate(**vars(given)))
    if given.output_dir:
        terminal.note(f"Report: {Path(given.output_dir, 'report', 'index.html')}")


@_command(settings.CompareSettings)
def compare(given: settings.CompareSettings, as_json: bool) -> None:
    """Find out whether one head is better than another on your data. Run it again to resume."""
    from .jobs.compare import compare

    results = compare(**vars(given))
    if _is_main_process():
        (_print_json if as_json else terminal.show_comparison)(results)
        terminal.note(f"Plot: {Path(given.output_dir, 'comparison.svg')}")


@_command(settings.InspectSettings)
def inspect_data(given: settings.InspectSettings, as_json: bool) -> None:
    """Show what would be read from the data, without training."""
    from .jobs.inspect import inspect

    summary, description = inspect(**vars(given))
    if as_json:
        terminal.note(*description)
        _print_json(summary)
    else:
        terminal.show_inspection(summary, description)


@_command(settings.ExportSettings)
def export(given: settings.ExportSettings, as_json: bool) -> None:
    """Write an ONNX model that predicts without torch, checked against the original."""
    from .jobs.export import export

    results = export(**vars(given))
    if as_json:
        _print_json(results)
    else:
        command = f'bert-blend predict {shlex.quote(str(given.output_dir))} "your text"'
        terminal.show(*terminal.describe_export(results), f"Next: {command}")


@_command(settings.PushSettings)
def push(given: settings.PushSettings) -> None:
    """Upload a model to the Hub. Your rows and the report stay here."""
    from .jobs.push import push

    terminal.show(f"Pushed to {push(**vars(given))}")


@_command(settings.FolderSettings)
def upgrade(given: settings.FolderSettings) -> None:
    """Give a folder from an earlier release today's code. Its weights and scores stay as they are."""
    from .jobs.upgrade import upgrade

    upgrade(**vars(given))
    terminal.show(f"{given.folder} has today's code, and loads on transformers 4.57 and later.")


def _on_sigterm(*_: object) -> None:
    """An exception, so that partial files are removed on the way out."""
    terminal.note("Stopped by SIGTERM. Earlier files are intact, and `train` can go on with --resume.")
    sys.exit(128 + signal.SIGTERM)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the user's script
    earlier = signal.signal(signal.SIGTERM, _on_sigterm)
    try:
        app(prog_name="bert-blend")
    except (BertBlendError, OSError) as error:
        if _is_main_process():
            terminal.note(*f"Error: {error}".split("\n"))
            if isinstance(error, ColumnDoubt) and error.flags:
                terminal.note("", "  " + shlex.join(["bert-blend", *sys.argv[1:], *error.flags]))
        sys.exit(2)
    finally:
        signal.signal(signal.SIGTERM, earlier)
