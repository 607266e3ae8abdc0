"""The command line. A command's arguments and flags are made from the fields of its settings."""

import inspect
import io
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated, get_args

import typer

from .. import __version__
from ..base import shell
from ..base.devices import on_device
from ..base.errors import BertBlendError, spelling_flags
from ..base.options import Flag
from ..io.columns import ColumnDoubt
from ..report import terminal

# In the order of --help. Each is a module here, whose `run` takes its settings.
COMMANDS = (
    *("label", "train", "init", "compare", "predict", "summarise", "export", "serve", "push", "upgrade"),
    *("evaluate", "review", "calibrate", "inspect"),
)


def _for_typer(field: inspect.Parameter, kind: object, flag: Flag) -> inspect.Parameter:
    if flag.is_argument:
        taken = typer.Argument(help=flag.help, metavar=flag.metavar)
    else:
        shown = {"help": flag.help, "metavar": flag.metavar, "rich_help_panel": flag.panel}
        taken = typer.Option(*flag.names, **shown, show_default=field.default is not None)  # type: ignore[arg-type]
    default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
    return field.replace(kind=field.KEYWORD_ONLY, default=default, annotation=Annotated[flag.typed_as or kind, taken])


def _has_flag(field: inspect.Parameter) -> bool:
    return any(isinstance(part, Flag) for part in get_args(field.annotation))


def _as_command(run: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command as a function that typer can read. It has --json too, if `run` takes `as_json`."""
    own = inspect.signature(run).parameters
    settings = own["given"].annotation
    fields = inspect.signature(settings).parameters.values()
    parameters = [_for_typer(field, *get_args(field.annotation)) for field in fields if _has_flag(field)]
    if "as_json" in own:
        parameters.append(
            _for_typer(own["as_json"].replace(default=False), bool, Flag("Print JSON.", names=("--json",)))
        )

    parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context))

    def command(context: typer.Context, **given: object) -> None:
        output = {"as_json": given.pop("as_json")} if "as_json" in own else {}
        with on_device(given.get("device")):
            made = settings(**given)
            if hasattr(made, "named"):  # as `takes` sets it
                made.named = {
                    name for name in given if getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"
                }
            run(made, **output)

    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print it.")] = False,
) -> None:
    """A labelled file in, a Hugging Face text classifier out, with an honest account of how good it is."""


def make_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_about)
    for name in names:
        run = import_module(f".{name}", __package__).run
        app.command(name, help=run.__doc__)(_as_command(run))
    return app


def _on_sigterm(*_: object) -> None:
    """Turn the signal into an exception, so that partial files are removed on the way out."""
    terminal.note("Stopped by SIGTERM. Earlier files are intact, and `predict`, or `train` with --resume, can go on.")
    sys.exit(128 + signal.SIGTERM)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the user's script
    earlier = signal.signal(signal.SIGTERM, _on_sigterm)
    with spelling_flags():
        try:
            # A command does not wait for the imports of the others.
            make_app([name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS)(prog_name="bert-blend")
        except (BertBlendError, OSError) as error:
            if terminal.is_main_process():
                terminal.note(*f"Error: {error}".split("\n"))
                if isinstance(error, ColumnDoubt) and error.flags:
                    terminal.note("", "  " + shell.command(["bert-blend", *sys.argv[1:], *error.flags]))
            sys.exit(2)
        finally:
            signal.signal(signal.SIGTERM, earlier)
