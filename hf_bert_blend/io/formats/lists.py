"""A list that was saved as the text of one cell."""

import ast
import re

from .table import as_number

_BRACKETED = re.compile(r"\[(.*)\]|(?:c|set)?\((.*)\)|\{(.*)\}", re.DOTALL)
_STRING = re.compile(
    r"""'(?:[^'\\\r\n\0]|\\['"\\nt]|\\x[\da-f]{2})*+'|"(?:[^"\\\r\n\0]|\\['"\\nt]|\\u[\da-fA-F]{4})*+\""""
)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")


def written_list(cell: str) -> tuple[tuple[str, ...], bool] | None:
    """Parse a list as Python, NumPy, JSON, R, SQL or a person writes it, and say whether a program surely did."""
    if not (match := _BRACKETED.fullmatch(cell)):
        return None
    inner = _NUMPY_SCALAR.sub(r"\1", match[match.lastindex or 0])
    if not _STRING.sub("", inner).strip(", \r\n"):
        items = (ast.literal_eval(item) for item in _STRING.findall(inner))
        return tuple(item.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for item in items), True
    words = inner.replace(",", " ").split()
    if all(as_number(word) is not None or word.lower() in ("true", "false") for word in words):
        return tuple(re.sub(r"\.0*$", "", word) for word in words), cell[0] == "["
    return tuple(item.strip(" '\"") for item in re.split(r"[,;|，]", inner)), False
