"""Suggested commands, quoted so that they run as pasted."""

import re
import shlex
import sys
from collections.abc import Iterable


def quoted(word: object, windows: bool = sys.platform == "win32") -> str:
    """Quote a word for any shell. cmd.exe knows no single quotes, and PowerShell splits a bare word at a comma."""
    text = str(word)
    if re.fullmatch(r"[\w.:/=+\\-]+" if windows else r"[\w.:/=+,@%-]+", text):
        return text
    if not windows:
        return shlex.quote(text) if re.search(r'["$`!\\]', text) else f'"{text}"'
    # Before a quote, the closing one too, Windows takes a backslash for an escape.
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", text).replace('"', '""') + '"'


def command(words: Iterable[object]) -> str:
    return " ".join(map(quoted, words))
