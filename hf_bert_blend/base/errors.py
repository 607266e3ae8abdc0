"""Errors. A message is written with the command line's flags, and a Python caller reads them as keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_command_line: ContextVar[bool] = ContextVar("is_command_line", default=False)
_SWITCHES = ("fastest", "header", "int8", "overwrite", "public", "resume", "static", "stock")
# The words that follow a flag in our sentences. Any other word after one is its value.
_PROSE = """and are can cannot choose chooses columns file for has if instead is learn learns lists makes may measures
    must names needs on one or reads rows says takes that the to was with"""
_FLAG = re.compile(
    r"""(?P<quoted>(?<![\w=])'.*?'(?!\w)|`bert-blend .*?`)
    | (?<![\w-])--(?P<name>[a-z][a-z0-9-]*)
      (?:[ =](?!(?:PROSE)\b|--|\()(?P<value>"[^"]*"|'[^']*'|[,;|]|[^\s,;:()]*[^\s,;:().]))?
    | (?<=\s)-o\b""".replace("PROSE", "|".join(_PROSE.split())),
    re.VERBOSE,
)


def _as_keyword(found: re.Match[str]) -> str:
    if found["quoted"]:  # the user's own text, or a whole command
        return found[0]
    if not found["name"]:
        return "output"
    keyword = found["name"].replace("-", "_")
    if keyword in _SWITCHES:
        return f"{keyword}=True{found[0].removeprefix('--' + found['name'])}"
    if keyword == "no_header":
        return found[0].replace("--no-header", "header=False")
    if not (value := found["value"]):
        return f"`{keyword}`"
    is_literal = value[0] in "\"'" or re.fullmatch(r"[\d.]+|FILE", value)
    return f"{keyword}={value if is_literal else repr(value)}"


def for_caller(message: str) -> str:
    """Outside the command line, `--effort quick` becomes `effort='quick'`."""
    return message if _is_command_line.get() else _FLAG.sub(_as_keyword, message)


@contextmanager
def spelling_flags() -> Iterator[None]:
    """Within the block, messages keep their flags."""
    token = _is_command_line.set(True)
    try:
        yield
    finally:
        _is_command_line.reset(token)


class BertBlendError(ValueError):
    """A mistake that the user can mend. The message gives the cause and the fix."""

    def __str__(self) -> str:
        return for_caller(super().__str__())


class NoLabels(BertBlendError):
    """The source has texts, and nothing that is known to be their labels."""
