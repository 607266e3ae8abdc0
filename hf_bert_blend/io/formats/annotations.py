"""What all labelling tools share: several people may answer for one text, and the majority decides."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from .table import Cell, Record, Row, Table, cell_text

Choices = tuple[str, ...]
Annotation = dict[str, Choices]  # one person's choices, by question


def objects_in(cell: Cell) -> list[Row]:
    return [item for item in cell if isinstance(item, dict)] if isinstance(cell, list) else []


def choices_in(value: Cell) -> Choices:
    return tuple(filter(None, map(cell_text, value if isinstance(value, list | tuple) else [value])))


def majority(votes: Sequence[Choices]) -> Choices | None:
    """The labels that over half chose. None where a label is tied, or where all chose some and none has a majority."""
    counts = Counter(label for vote in votes for label in dict.fromkeys(vote))
    chosen = tuple(label for label, count in counts.items() if count * 2 > len(votes))
    is_tied = any(count * 2 == len(votes) for count in counts.values())
    return chosen if not is_tied and (chosen or votes.count(()) * 2 > len(votes)) else None


def decided(
    table: Table,
    tool: str,
    questions: Sequence[str],
    annotations_in: Callable[[Row], list[Annotation]],
    task_of: Callable[[Row], Hashable] | None = None,
    decide: Callable[[list[Choices]], Choices | None] = majority,
) -> Table:
    """The table with a column for each question. Rows of one `task_of` become the first of them."""
    annotations: dict[int, list[Annotation]] = defaultdict(list)
    firsts: dict[Hashable, int] = {}
    for record in table.records():
        row = table.row(record)
        first = firsts.setdefault(task_of(row), record.number) if task_of else record.number
        annotations[first] += annotations_in(row)
    answers = {
        number: {name: decide([one.get(name, ()) for one in found]) if found else None for name in questions}
        for number, found in annotations.items()
    }
    notes = [f"{tool} export."]
    if shared := [answers[number] for number, found in annotations.items() if len(found) > 1]:
        ties = Counter(name for answer in shared for name in questions if answer[name] is None)
        open_ones = "".join(
            f" {count:,} stay undecided on {name!r}, and so unlabelled." for name, count in ties.items()
        )
        notes.append(f"{len(shared):,} texts have several answers, and the majority decides.{open_ones}")
    kept = replace(table, records=lambda: (record for record in table.records() if record.number in answers))

    def cells(record: Record) -> Row:
        return {
            name: found[0] if found and len(found) == 1 else found for name, found in answers[record.number].items()
        }

    return replace(kept.with_labels(questions, cells, *notes), lists_choices=True)
