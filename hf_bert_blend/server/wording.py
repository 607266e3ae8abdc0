"""The reader's messages for someone who has only the page, where lists take the place of flags."""

import re

from ..io.columns import ColumnDoubt

_FLAG = r"(?<![\w'\"-])--[a-z][a-z-]*"
_ASIDE = re.compile(rf" \([^()]*{_FLAG}[^()]*\)")
_ALTERNATIVE = re.compile(rf"(, or|;) [^,;.]*{_FLAG}.*")
_SENTENCE_END = re.compile(r"(?<=\.)\s+(?=[A-Z])")
# The list on the page that settles what each flag does.
_LISTS = {"--sheet": "sheet", "--text": "text", "--text-pair": "text"}
_LISTS |= {flag: flag[2:] for flag in ("--encoding", "--delimiter", "--header")}


def without_flags(message: str) -> str:
    sentences = (_ALTERNATIVE.sub(".", sentence) for sentence in _SENTENCE_END.split(_ASIDE.sub("", message)))
    return " ".join(sentence for sentence in sentences if not re.search(_FLAG, sentence))


def choice_needed(error: Exception) -> str | None:
    """Find the choice that would settle an error. Every message names its fix, so that is the first flag in it."""
    flags = [*error.flags, "--text"] if isinstance(error, ColumnDoubt) else re.findall(_FLAG, str(error))
    return next((_LISTS[flag] for flag in flags if flag in _LISTS), None)
