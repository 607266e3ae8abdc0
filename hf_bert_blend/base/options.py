"""An option is spelt once, as a field of a dataclass. The Python function, the command and a run's record follow."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar, get_args

from .devices import on_device
from .errors import BertBlendError

Arguments = ParamSpec("Arguments")
Settings = TypeVar("Settings")
Result = TypeVar("Result")


class Flag(NamedTuple):
    """How the command line takes a field: `Annotated[int, Flag(...)]`. A field without one is for Python alone."""

    help: str
    typed_as: object = None  # where Python takes more than can be typed
    names: tuple[str, ...] = ()
    metavar: str | None = None
    is_argument: bool = False
    panel: str | None = None


# The options that several commands take.
OUTPUT_NAMES = ("--output-dir", "--output", "-o")
MODEL = Flag("A trained folder, an export or a Hub id.", str, metavar="MODEL", is_argument=True)

# Data is anything that `read_dataset` takes.
Data = Annotated[object, Flag("A file, a folder or a Hub dataset id.", str, metavar="DATA", is_argument=True)]
Folder = Annotated[str | Path, Flag("A trained folder.", Path, metavar="DIR", is_argument=True)]
Output = Annotated[str | Path, Flag("The folder to write.", Path, OUTPUT_NAMES, "DIR")]
Test = Annotated[object, Flag("Rows for the final score. Without it, some are held out.", str, metavar="FILE")]
Encoder = Annotated[str | Path | None, Flag("A Hub id or a folder, ours too. Without it, one is chosen.", str)]
HEADS = ("blend", "pooler", "blend_cnn", "text_cnn", "article_cnn")
Head = Annotated[str, Flag(f"One of {', '.join(HEADS)}.", metavar="NAME")]
Epochs = Annotated[float | None, Flag("Passes over the rows. 0 gives the warm start alone, in seconds.")]
MaxLength = Annotated[int | None, Flag("Tokens kept of a text. Without it, follows the data.")]
TARGET = Flag("The share of `auto` answers that must be right, such as 0.98.")
MIN_RECALL = Flag(
    "The share of a label's rows that must get it or go to review. Repeat it for several.",
    list[str],
    metavar="LABEL=SHARE",
)
Overwrite = Annotated[bool, Flag("Replace a model that is already in the folder.", names=("--overwrite",))]
Device = Annotated[str | None, Flag("cpu, cuda or mps. Without it, the fastest there is.", metavar="NAME")]


def check_head(head: str) -> None:
    if head not in HEADS:
        raise BertBlendError(f"The head must be one of {', '.join(HEADS)}, not {head!r}.")


def takes(
    settings: Callable[Arguments, Settings],
) -> Callable[[Callable[[Settings], Result]], Callable[Arguments, Result]]:
    """Make `job(settings)` a function of the settings' fields. It runs on their `device`, if they have one."""

    def decorate(job: Callable[[Settings], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(job)
        def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            given = settings(*args, **kwargs)
            if hasattr(given, "named"):  # it must tell a default that was given from one that was left out
                given.named = frozenset(kwargs)
            with on_device(getattr(given, "device", None)):
                return job(given)

        returns = inspect.signature(job).return_annotation
        vars(function)["__signature__"] = inspect.signature(settings).replace(return_annotation=returns)
        return function

    return decorate


def typed_flags(settings: Any, without: Collection[str] = ()) -> list[str] | None:
    """Spell the flags that would give a dataclass its values again, or return None if one cannot be typed."""
    words: list[str] = []
    for field in fields(settings):
        value = getattr(settings, field.name)
        if field.name in without or value is None or (isinstance(value, str | float | int) and value == field.default):
            continue
        if isinstance(value, dict) and field.name in ("min_recall", "rename"):
            value = [f"{label}={given}" for label, given in value.items()]
        values = value if isinstance(value, list | tuple) else [value]
        flags = [part for part in get_args(field.type) if isinstance(part, Flag)]
        if not (flags and all(isinstance(one, str | float | int | Path) for one in values)):
            return None
        name = field.name.replace("_", "-")
        for one in values:
            if isinstance(one, bool):
                # Such as --day-first/--month-first.
                pair = [*flags[0].names, f"--{name}/--no-{name}"][0].split("/")
                words.append(pair[0] if one else pair[-1])
            else:
                typed = str(one).removesuffix(".0") if isinstance(one, float) else str(one)
                flag = [*flags[0].names, f"--{name}"][0]
                words += [f"{flag}={typed}"] if typed.startswith("-") else [flag, typed]
    return words
