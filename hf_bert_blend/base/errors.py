"""Errors, and the two spellings of an option in a message.

Write a message for the command line, and put an option that has a value in backticks: "Try `--effort quick`." The
command line drops the backticks, and a Python caller reads "Try effort='quick'."
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_command_line: ContextVar[bool] = ContextVar("is_command_line", default=False)

_SWITCHES = ("fastest", "header", "int8", "overwrite", "public", "resume", "static", "stock")
_OPTION = re.compile(
    r"""(?P<verbatim>(?<!\w)'.*?'(?!\w) | `bert-blend\ .*?`)  # the user's own text, or a whole command
    | `--(?P<option>[a-z][a-z0-9-]*)[ =](?P<value>[^`]+)`
    | (?<![\w-])--(?P<flag>[a-z][a-z0-9-]*)
    | (?<=\s)-o\b""",
    re.VERBOSE,
)


def _as_keyword(match: re.Match[str]) -> str:
    if match["verbatim"]:
        return match[0]
    keyword = (match["option"] or match["flag"] or "").replace("-", "_")
    if value := match["value"]:
        is_literal = value[0] in "\"'" or re.fullmatch(r"[\d.]+|FILE", value)
        return f"{keyword}={value if is_literal else repr(value)}"
    if keyword in _SWITCHES:
        return f"{keyword}=True"
    return {"": "output", "no_header": "header=False"}.get(keyword, f"`{keyword}`")


def _as_flag(match: re.Match[str]) -> str:
    return match[0].strip("`") if match["option"] else match[0]


def for_caller(message: str) -> str:
    """Spell the message's options as the caller would type them."""
    return _OPTION.sub(_as_flag if _is_command_line.get() else _as_keyword, message)


@contextmanager
def spelling_flags() -> Iterator[None]:
    """Keep the command line's flags in the messages of errors that are raised within the block."""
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
