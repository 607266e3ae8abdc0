"""An option is spelt once, as a field of a dataclass. The Python function, the command and a run's record follow."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar

from .devices import on_device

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


def takes(
    settings: Callable[Arguments, Settings],
) -> Callable[[Callable[[Settings], Result]], Callable[Arguments, Result]]:
    """Make `job(settings)` a function of the settings' fields. It runs on their `device`, if they have one."""

    def decorate(job: Callable[[Settings], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(job)
        def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            given = settings(*args, **kwargs)
            with on_device(getattr(given, "device", None)):
                return job(given)

        returns = inspect.signature(job).return_annotation
        vars(function)["__signature__"] = inspect.signature(settings).replace(return_annotation=returns)
        return function

    return decorate
