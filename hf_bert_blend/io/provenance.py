"""How each label came about. Only a fair sample can score a model, and the rows that `review` picks are not one."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..base.cautions import listed
from ..base.errors import BertBlendError
from ..base.shell import command
from .formats.names import plain
from .formats.table import Record, Table, cell_text, filled
from .options import ReadOptions, one_or_several

# Values of `review_reason`. A sheet is read back by them, so they are part of its format.
RANDOM = "Random: it shows how good the model is"
KNOWN = "Already in the training rows"
KNOWN_AND_DRAWN = f"{KNOWN}, and in the random sample"

# The columns of a file that a labelling project exports, and the values of the second. These are read back too.
FINAL_LABEL = "final_label"
LABELLED_BY = "labelled_by"
BY_PERSON = "person"
BY_PERSON_AT_RANDOM = f"{BY_PERSON}, at random"
BY_PERSON_TWICE = f"{BY_PERSON}, twice"
BY_BULK = "accepted unread"
BY_MODEL = "model"


def _origin_columns(table: Table) -> list[int]:
    return [index for index, name in enumerate(table.columns) if re.fullmatch(r"labelled by( \d+)?", plain(name))]


def origin_column(table: Table) -> int | None:
    """Find the latest `labelled_by` that a labelling project wrote. Its labels are in the column before it."""
    distinctive = {BY_PERSON_AT_RANDOM, BY_PERSON_TWICE, BY_BULK}
    for index in filter(None, reversed(_origin_columns(table))):
        values = {value.casefold() for value in table.values[index]}
        before = table.columns[index - 1]
        is_placed = plain(before).startswith(plain(FINAL_LABEL)) or (table.verbatim and before in table.label_columns)
        if values <= {BY_PERSON, BY_MODEL, *distinctive} and (is_placed or values & distinctive):
            return index
    return None


def is_by_person(record: Record, origin: int) -> bool:
    return cell_text(record.cells[origin]).casefold().startswith(BY_PERSON)


def labeller_filter(table: Table, options: ReadOptions) -> Callable[[Record], bool]:
    """Return a test of which rows' labels to read, where the user's own `labelled_by` may name a machine."""
    own = [index for index in _origin_columns(table) if table.values[index]] if origin_column(table) is None else []
    people = {name.casefold() for name in one_or_several(options.people)}
    if not own or "all" in people or (options.by_machines and (table.label_columns or not people)):
        return lambda _: True
    labellers = list(dict.fromkeys(table.values[own[-1]]))
    if people.isdisjoint(map(str.casefold, labellers)) and not (people and (options.inherited or options.by_machines)):
        raise BertBlendError(
            f"{table.name}: {table.columns[own[-1]]!r} holds {listed(labellers)}, and only a person's labels may score "
            f"a model. Name each value that means a person, as in `{command(['--people', labellers[0]])}`. If they all "
            "do, add `--people all`."
        )
    if not options.by_machines:
        table.notes.append("The other rows count as unlabelled. To learn from them, give --machine-labels this file.")
    return lambda record: (cell_text(record.cells[own[-1]]).casefold() in people) != options.by_machines


@dataclass(frozen=True)
class Provenance:
    """Which rows can score a model. Each field holds the `text_key` of rows."""

    chosen: frozenset[int] = frozenset()  # labelled because a model or a person picked them
    drawn: frozenset[int] = frozenset()  # in a random sample, which makes them fair wherever their label is
    confirmed: frozenset[int] = frozenset()  # their label has been checked a second time
    blind: frozenset[int] = frozenset()  # chosen with no regard to the drawn rows, and so not away from them

    @classmethod
    def joined(cls, parts: Sequence[tuple["Provenance", Sequence[int]]]) -> "Provenance":
        """Join each source's own, given with the keys of its labelled rows. One fair copy makes a text fair."""
        chosen = frozenset().union(*(part.chosen for part, _ in parts))
        drawn = frozenset().union(*(part.drawn for part, _ in parts))
        fair = {key for part, keys in parts for key in keys if key in chosen and key not in part.chosen}
        confirmed = frozenset().union(*(part.confirmed for part, _ in parts))
        return cls(chosen - drawn - fair, drawn, confirmed, frozenset().union(*(part.blind for part, _ in parts)))

    @property
    def avoids_fair_rows(self) -> bool:
        """Whether picks keep away from the fair rows, as `review`'s do, which makes those harder out of fold."""
        return bool(self.chosen - self.blind)


class ProvenanceReader:
    """Takes in the rows of a table that one of our commands may have written, and then says which were chosen."""

    def __init__(self, table: Table, labels: Sequence[int], corrections: Sequence[int]) -> None:
        """`labels` and `corrections` are column indexes, with the latest round's corrections first."""
        names = [plain(name) for name in table.columns]
        self._labels = labels
        self._corrections = corrections
        self._reasons = [index for index, name in enumerate(names) if name.startswith("review reason")][::-1]
        self._reason_of = {
            index: names.index(name)
            for index in corrections
            if (name := names[index].replace("corrected label", "review reason")) in names
        }
        self._decisions = [index for index, name in enumerate(names) if name.startswith("decision")][-1:]
        self._origin = None if self._reasons else origin_column(table)
        is_predicted = any(name.startswith("predicted ") for name in names)
        self._is_ours = bool(self._origin or self._reasons or (corrections and is_predicted))
        self._by_correction: set[int] = set()
        self._by_label: set[int] = set()
        self._drawn: set[int] = set()
        self._drawn_earlier: set[int] = set()
        self._confirmed: set[int] = set()
        self._had_labels = self._has_gaps = self._has_auto = False

    def take(self, record: Record, key: int) -> None:
        if self._origin is not None:
            origin = cell_text(record.cells[self._origin])
            (self._drawn if origin == BY_PERSON_AT_RANDOM else self._by_label).add(key)
            if origin == BY_PERSON_TWICE:
                self._confirmed.add(key)
            return
        if not (self._is_ours or self._corrections):
            return
        cells = record.cells
        has_label = filled(cells[index] for index in self._labels)
        corrected = [index for index in self._corrections if cell_text(cells[index])]
        rounds = [self._reason_of[index] for index in corrected if index in self._reason_of] or self._reasons[:1]
        rounds += [index for index in self._reasons if index > max(rounds)]  # typed into an earlier round's column
        reasons = [cell_text(cells[index]) for index in rounds]
        self._has_auto |= any(cell_text(cells[index]) == "auto" for index in self._decisions)
        if any(cell_text(cells[index]) == KNOWN_AND_DRAWN for index in self._reasons):
            self._drawn_earlier.add(key)
        if has_label and corrected:
            self._confirmed.add(key)
        if not (has_label or corrected):
            self._has_gaps = True
        elif any(reason.startswith("Random") for reason in reasons):
            self._drawn.add(key)
        elif not has_label:
            self._by_correction.add(key)
        elif not any(cell_text(cells[index]) for index in self._reasons):
            self._had_labels = True  # nobody asked for this one, so the label column was filled before
        elif not any(reason.startswith(KNOWN) for reason in reasons):
            self._by_label.add(key)

    def result(self) -> Provenance:
        # A sheet that was cut down to its labelled rows looks complete. Only `predict`'s can show that it was not.
        is_complete = not (self._reasons or self._has_gaps) and self._has_auto
        chosen = self._by_correction | (set() if self._had_labels else self._by_label)
        # `review` draws in the order of the keys, so the sample ends where the labelling stopped.
        last = max(self._drawn, default=-math.inf)
        drawn = self._drawn | {key for key in self._drawn_earlier if key < last}
        picked = frozenset(chosen - drawn if self._is_ours and not is_complete else ())
        return Provenance(picked, frozenset(drawn), frozenset(self._confirmed), picked if self._origin else frozenset())
