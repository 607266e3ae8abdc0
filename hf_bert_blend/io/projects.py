"""A labelling project as data, and the files that are exported from one."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..base.errors import BertBlendError
from .formats.names import plain
from .formats.table import Record, Table
from .project_store import READ, Answer, Store
from .provenance import BY_PERSON, BY_PERSON_AT_RANDOM, BY_PERSON_TWICE, LABELLED_BY, is_by_person, origin_column


def persons_mark(answer: Answer, is_drawn: bool) -> str:
    return BY_PERSON_AT_RANDOM if is_drawn else BY_PERSON if answer.kind == READ else BY_PERSON_TWICE


def project_table(path: Path, machines: bool = False) -> Table:
    """Read each distinct text, with a person's answer or none. With `machines`, read those accepted unread."""
    with closing(Store(path)) as store:
        if not store.files:
            raise BertBlendError(f"{path} is a project with no rows. Add a file: `bert-blend label FILE -o {path}`.")
    drawn = store.drawn_keys()
    # A model remembers its text columns, and must find them in the user's files. The joined text stands in the last.
    texts = [name for name in store.files[0].reading["text"] if isinstance(name, str) and plain(name) != "label"]
    texts = texts or ["text"]

    def records() -> Iterator[Record]:
        for row in sorted(store.texts):
            answer = store.answers.get(row.key)
            start = [*[None] * (len(texts) - 1), row.text]
            if answer and (answer.is_machines if machines else answer.is_persons):
                label = list(answer.labels) if store.takes_several else answer.labels[0]
                yield Record(row.id, [*start, label, persons_mark(answer, row.key in drawn)])
            elif not machines:
                yield Record(row.id, [*start, None, None])

    columns = [*texts, "label", LABELLED_BY]
    return Table(str(path), columns, records, text_columns=texts, label_columns=["label"], verbatim=True)


def with_persons_labels(table: Table) -> Table:
    """Keep only a person's answers as an exported file's labels. Any other table comes back as it is."""
    origin = origin_column(table)
    if not origin or table.columns[origin - 1] in table.label_columns:
        return table

    def label(record: Record) -> dict[str, object]:
        return {"label": record.cells[origin - 1] if is_by_person(record, origin) else None}

    note = f"Label: {table.columns[origin - 1]!r}, on the rows whose {table.columns[origin]!r} is {BY_PERSON}."
    # Unlike a labelling tool's, these cells may each join several labels.
    return replace(table.with_labels(["label"], label, note), label_columns=[])
