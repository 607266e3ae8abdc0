"""Tables in Markdown."""

from collections.abc import Sequence

MISSING = "–"


def table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Without the rows and the columns that have no figure, and empty if none has. None stands for no figure."""
    rows = [row for row in rows if any(value is not None for value in row[1:])]
    columns = [at for at in range(len(head)) if any(row[at] is not None for row in rows)]
    lines = [head, ["---"] * len(head), *rows] if rows else []
    cells = ([MISSING if line[at] is None else str(line[at]) for at in columns] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
