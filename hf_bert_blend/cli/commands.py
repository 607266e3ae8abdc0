"""How a settings class and a function become a command."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, TypeVar, get_args

import typer

from .. import __version__
from ..devices import on_device
from ..options import Flag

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


def command(kind: Callable[..., Settings]) -> Callable[[Callable[..., None]], None]:
    """Add a command whose arguments and options are the fields of `kind`, with --json if it takes `as_json`."""

    def add(run: Callable[..., None]) -> None:
        fields = inspect.signature(kind).parameters.values()
        parameters = [_for_typer(field, *get_args(field.annotation)) for field in fields if _has_flag(field)]
        if own := inspect.signature(run).parameters.get("as_json"):
            parameters.append(_for_typer(own.replace(default=False), bool, Flag("Print JSON.", names=("--json",))))

        def called(**given: object) -> None:
            printing = {"as_json": given.pop("as_json")} if own else {}
            with on_device(given.get("device")):
                run(kind(**given), **printing)

        vars(called)["__signature__"] = inspect.Signature(parameters)
        called.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(run.__name__.removesuffix("_data"), help=run.__doc__)(called)

    return add


def _has_flag(field: inspect.Parameter) -> bool:
    return any(isinstance(part, Flag) for part in get_args(field.annotation))


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def print_json(content: Mapping[str, object]) -> None:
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
