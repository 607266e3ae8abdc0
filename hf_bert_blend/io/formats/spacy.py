"""spaCy's `cats`: a 0 or a 1 for each category, beside the text or in a pair with it."""

import re

from ...base.errors import BertBlendError
from .table import Record, Row, Table

_CATEGORY = re.compile(r"(?:column 2\.)?cats\.(.+)", re.DOTALL)


def labelled(table: Table) -> Table | None:
    names = {column: match[1] for column in table.columns if (match := _CATEGORY.fullmatch(column))}
    if not names or not table.sample or table.sample[0].original is None:
        return None

    def present(row: Row) -> list[str] | None:
        given = {name: row[column] for column, name in names.items() if row[column] is not None}
        if wrong := [name for name, score in given.items() if score not in (0, 1)]:
            raise BertBlendError(
                f"{table.name}: the category {wrong[0]!r} holds {given[wrong[0]]!r}, where a label is 0 or 1. If these "
                "are a model's scores, round them first."
            )
        return [name for name, score in given.items() if score] if given else None

    is_exclusive = all(len(found) == 1 for r in table.records() if (found := present(table.row(r))) is not None)

    def label(record: Record) -> Row:
        found = present(table.row(record))
        if found is not None and len(names) == 1:
            return {"cats": found[0] if found else f"not {next(iter(names.values()))}"}
        return {"cats": found[0] if found and is_exclusive else found}

    return table.with_labels(["cats"], label, "spaCy's categories.")
