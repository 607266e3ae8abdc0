"""The labels in a labelling tool's export. Several people may answer for one text, and the majority decides.

Each tool has a function that returns the table with a column for each question, or None if it is not that tool's.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

from ...base.errors import BertBlendError
from .lists import written_list
from .table import Cell, Record, Row, Table, cell_text

Choices = tuple[str, ...]
Annotation = dict[str, Choices]  # one person's choices, by question

_STUDIO_COLUMNS = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "history"}
_STUDIO_CONTROLS = ("choices", "taxonomy", "rating", "number")
_STUDIO_TEMPLATES = {"sentiment", "choice"}  # most projects keep the name from the template that they began with
_ARGILLA_QUESTION = re.compile(r"(.+)\.(?:responses|suggestion)|(?:responses\.(.+)|suggestions\.(.+)\.value)")
_SPACY_CATEGORY = re.compile(r"(?:column 2\.)?cats\.(.+)", re.DOTALL)


def with_tool_labels(table: Table) -> Table:
    """Return a labelling tool's export with its labels in columns, and any other table as it is."""
    tools = (_label_studio, _flat_label_studio, _argilla, _prodigy, _spacy, _doccano)
    return next((labelled for tool in tools if (labelled := tool(table))), table)


def _objects(cell: Cell) -> list[Row]:
    return [item for item in cell if isinstance(item, dict)] if isinstance(cell, list) else []


def _choices(value: Cell) -> Choices:
    return tuple(filter(None, map(cell_text, value if isinstance(value, list | tuple) else [value])))


def _majority(votes: Sequence[Choices]) -> Choices | None:
    """Return the labels that over half chose. It is None for a tie, or where all chose some and none has a majority."""
    counts = Counter(label for vote in votes for label in dict.fromkeys(vote))
    chosen = tuple(label for label, count in counts.items() if count * 2 > len(votes))
    is_tied = any(count * 2 == len(votes) for count in counts.values())
    return chosen if not is_tied and (chosen or votes.count(()) * 2 > len(votes)) else None


def _decided(
    table: Table,
    tool: str,
    questions: Sequence[str],
    annotations_in: Callable[[Row], list[Annotation]],
    task_of: Callable[[Row], Hashable] | None = None,
    decide: Callable[[list[Choices]], Choices | None] = _majority,
) -> Table:
    """Return the table with a column for each question. Rows of one `task_of` become the first of them."""
    if not questions:
        raise BertBlendError(
            f"{table.name} is an export in which no whole text has a label: it has only spans, or no finished "
            "annotation. Label the texts with Choices, Taxonomy or Rating, and export again."
        )
    annotations: dict[int, list[Annotation]] = defaultdict(list)
    firsts: dict[Hashable, int] = {}
    for record in table.records():
        row = table.row(record)
        annotations[firsts.setdefault(task_of(row), record.number) if task_of else record.number] += annotations_in(row)
    answers = {
        number: {name: decide([one.get(name, ()) for one in given]) if given else None for name in questions}
        for number, given in annotations.items()
    }
    notes = [f"{tool} export."]
    if shared := [answers[number] for number, given in annotations.items() if len(given) > 1]:
        ties = Counter(name for answer in shared for name in questions if answer[name] is None)
        tied = "".join(f" {count:,} stay undecided on {name!r}, and so unlabelled." for name, count in ties.items())
        notes.append(f"{len(shared):,} texts have several answers, and the majority decides.{tied}")

    def cells(record: Record) -> Row:
        return {name: won[0] if won and len(won) == 1 else won for name, won in answers[record.number].items()}

    kept = replace(table, records=lambda: (record for record in table.records() if record.number in answers))
    return replace(kept.with_labels(questions, cells, *notes), lists_choices=True)


def _studio_choices(value: Cell) -> Choices:
    """Return what one of Label Studio's controls says of the whole text. One that has a `start` speaks of a span."""
    if not isinstance(value, dict) or "start" in value:
        return ()
    chosen: Cell = next((value[kind] for kind in _STUDIO_CONTROLS if kind in value), [])
    items = chosen if isinstance(chosen, list) else [chosen]
    return _choices([" > ".join(map(str, item)) if isinstance(item, list) else item for item in items])


def _label_studio(table: Table) -> Table | None:
    """Read Label Studio's full JSON. Skipped annotations, drafts and a model's predictions are no labels."""
    if {"annotations", "completions"}.isdisjoint(table.columns) or not any(
        c.startswith("data.") for c in table.columns
    ):
        return None

    def annotations(row: Row) -> list[Annotation]:
        done = _objects(row.get("annotations") or row.get("completions"))
        done = [one for one in done if not one.get("was_cancelled") and not one.get("skipped")]
        results = [_objects(one.get("result")) for one in [one for one in done if one.get("ground_truth")] or done]
        return [
            {str(part.get("from_name")): chosen for part in result if (chosen := _studio_choices(part.get("value")))}
            for result in results
        ]

    controls = {name: None for record in table.records() for one in annotations(table.row(record)) for name in one}
    return _decided(table, "A Label Studio", list(controls), annotations)


def _studio_values(row: Row, name: str) -> list[Row]:
    """Return a flat cell as a control's values. A plain cell has none: a single choice, or imported data."""
    cell = {"choices": several} if (several := row.get(f"{name}.choices")) else row.get(name)
    if isinstance(cell, str) and cell.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    values = _objects(cell if isinstance(cell, list) else [cell])
    return values if any(value.keys() & {"start", *_STUDIO_CONTROLS} for value in values) else []


def _flat_label_studio(table: Table) -> Table | None:
    """Read Label Studio's JSON-MIN or CSV, in which only their cells tell controls from imported columns."""
    if not {"annotation_id", "annotator"} <= set(table.columns) or not table.sample:
        return None
    columns = dict.fromkeys(column.removesuffix(".choices") for column in table.columns)
    names = [name for name in columns if name not in _STUDIO_COLUMNS]
    sample = [table.row(record) for record in table.sample]
    distinct = {name: {cell_text(row.get(name)) for row in sample} - {""} for name in names}
    plain = [name for name in names if not any(_studio_values(row, name) for row in sample)]
    text = max(plain, key=lambda name: sum(map(len, distinct[name])), default="annotation_id")

    def task_of(row: Row) -> tuple[str, str]:
        return cell_text(row.get("id")), cell_text(row.get(text))

    def choices(row: Row, name: str) -> Choices:
        values = _studio_values(row, name)
        return sum(map(_studio_choices, values), ()) if values else _choices(row.get(name))

    seen: dict[str, dict[object, Choices]] = defaultdict(dict)
    controls = set()
    imported = set()  # as a task that nobody has touched shows
    for row in map(table.row, table.records()):
        for name in set(names) - {text}:
            if not cell_text(row["annotation_id"]):
                imported.add(name if cell_text(row.get(name)) else "id")
            elif chosen := choices(row, name):
                is_disputed = seen[name].setdefault(task_of(row), chosen) != chosen
                controls |= {name} if is_disputed or _studio_values(row, name) else set()
    candidates = [name for name in names if seen[name] and name not in imported]
    if table.verbatim and "id" in table.columns[table.columns.index(text) + 1 :] and table.columns[0] in names:
        controls |= set(candidates) - set(table.columns[: table.columns.index("id")])  # JSON-MIN has the data first
    # An imported column gives way to a control of its name.
    controls |= {name for name in candidates if imported or f"_data_{name}" in names}
    repeating = [name for name in candidates if len(distinct[name]) * 2 <= len(sample)]
    guessed = _STUDIO_TEMPLATES.intersection(candidates) - controls
    questions = [name for name in candidates if name in controls | guessed] or repeating or candidates

    def annotations(row: Row) -> list[Annotation]:
        return [{name: choices(row, name) for name in questions}] if cell_text(row["annotation_id"]) else []

    labelled = _decided(table, "A Label Studio", questions, annotations, task_of)
    if others := [name for name in repeating if name not in questions and guessed]:
        labelled.doubt(
            f"This export does not say which columns your annotators filled. {min(guessed)!r} is taken for theirs, and "
            f"{others[0]!r} for imported. If that is wrong, give --label, or export the full JSON."
        )
    return replace(labelled, labels_in_doubt=not controls and not guessed)


def _per_person(cell: Cell) -> list[Cell]:
    """Split one of Argilla's flat cells. Saved as CSV, it is the printed form of a list, or of lists in one."""
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, list) else []
    inner = re.findall(r"\[[^][]*\]", cell[1:-1]) if cell.startswith(("[[", "[array(", "[list(")) else []
    lists = [(written_list(part) or ((), False))[0] for part in inner or [cell]]
    return [*lists] if inner else [*lists[0]]


def _submitted(row: Row, question: str) -> list[Cell]:
    """Return each person's response in an Argilla record, without those that are marked as drafts or discarded."""
    if f"{question}.responses" in row:
        values = _per_person(row[f"{question}.responses"])
        statuses = _per_person(row.get(f"{question}.responses.status")) + [None] * len(values)
    else:
        responses = _objects(row.get(f"responses.{question}", row.get(question)))
        values, statuses = ([response.get(key) for response in responses] for key in ("value", "status"))
    return [value for value, status in zip(values, statuses, strict=False) if status in (None, "submitted")]


def _argilla(table: Table) -> Table | None:
    """Read Argilla's records, flat or nested. A suggestion is a model's answer, and never a label."""

    def choices(question: str, value: Cell) -> Choices:
        classes = dict(enumerate(table.class_names.get(f"{question}.responses", table.class_names.get(question, []))))
        chosen = () if _objects(value) or isinstance(value, dict) else _choices(value)  # spans and rankings are none
        return tuple(classes.get(int(name), name) if name.isdecimal() else name for name in chosen)

    def validated(row: Row) -> list[Annotation]:
        is_done = row.get("status") in (None, "Validated") and cell_text(row["annotation"])
        return [{"annotation": choices("annotation", row["annotation"])}] if is_done else []

    names = set(table.columns)
    if {"annotation", "annotation_agent"} <= names:  # the first releases' text classification
        return _decided(table, "An Argilla", ["annotation"], validated)
    matches = map(
        _ARGILLA_QUESTION.fullmatch, table.columns if "status" in names and names & {"id", "_server_id"} else []
    )
    questions = [match[match.lastindex or 0] for match in matches if match]
    questions += [name for name in table.columns if f"{name}-suggestion" in names]  # the first releases' feedback
    if not questions:
        return None
    # The nested form does not say which responses are drafts or were discarded, but their records stay pending.
    is_nested = any(name.startswith("responses.") for name in names)
    needs_completed = is_nested and "completed" in table.values[table.columns.index("status")]

    def annotations(row: Row) -> list[Annotation]:
        given = {name: [choices(name, value) for value in _submitted(row, name)] for name in questions}
        people = 0 if needs_completed and row["status"] != "completed" else max(map(len, given.values()))
        return [{name: each[person] for name, each in given.items() if person < len(each)} for person in range(people)]

    labelled = _decided(table, "An Argilla", list(dict.fromkeys(questions)), annotations)
    rule = "Only completed records" if needs_completed else "Only submitted responses"
    return replace(labelled, notes=[*labelled.notes, f"{rule} give labels, and suggestions do not."], class_names={})


def _grouped(pairs: Sequence[Choices]) -> dict[str, Choices]:
    """Gather the second item of each pair under its first."""
    groups: dict[str, Choices] = defaultdict(tuple)
    for key, value in pairs:
        groups[key] += (value,)
    return groups


def _prodigy(table: Table) -> Table | None:
    """Read Prodigy's `db-out`. A task's `label` is only what was asked: its `answer` says whether it holds."""
    answers = set(table.values[table.columns.index("answer")]) if "answer" in table.columns else set()
    if not answers or not answers <= {"accept", "reject", "ignore"} or not {"label", "accept"} & set(table.columns):
        return None
    keys = [name for name in ("text", "_input_hash") if name in table.columns]
    task_of = (lambda row: cell_text(row[keys[0]])) if keys else None

    def options(row: Row) -> list[Annotation]:
        chosen = row.get("label") if row["accept"] is None else row["accept"]
        return [{"label": _choices(chosen)}] if row["answer"] == "accept" else []

    if "accept" in table.columns:
        return _decided(table, "A Prodigy", ["label"], options, task_of)
    asked = {cell_text(table.row(record)["label"]) for record in table.records()} - {""}

    def label_and_answer(row: Row) -> list[Annotation]:
        return [] if row["answer"] == "ignore" else [{"label": (cell_text(row["label"]), cell_text(row["answer"]))}]

    def accepted(pairs: Sequence[Choices]) -> Choices | None:
        """Decide each label, which was a task of its own. Rejecting some labels says nothing of the others."""
        verdicts = {label: _majority(list(zip(answers))) for label, answers in _grouped(pairs).items()}
        if None in verdicts.values() or len(asked) == 1:
            return None if len(asked) > 1 else verdicts.popitem()[1]
        chosen = tuple(label for label, verdict in verdicts.items() if verdict == ("accept",))
        return chosen if chosen or verdicts.keys() == asked else None

    labelled = _decided(table, "A Prodigy", ["label"], label_and_answer, task_of, accepted)
    if len(asked) == 1:
        labelled.notes.append(f"It asks only about {min(asked)!r}, so the labels are accept and reject.")
    return labelled


def _spacy(table: Table) -> Table | None:
    """Read spaCy's `cats`: a 0 or a 1 for each category, beside the text or in a pair with it."""
    names = {column: match[1] for column in table.columns if (match := _SPACY_CATEGORY.fullmatch(column))}
    if not names or not table.sample or table.sample[0].original is None:
        return None

    def present(record: Record) -> list[str] | None:
        given = {names[name]: cell for name, cell in table.row(record).items() if name in names and cell is not None}
        if wrong := [name for name, score in given.items() if score not in (0, 1)]:
            raise BertBlendError(
                f"{table.name}: the category {wrong[0]!r} holds {given[wrong[0]]!r}, where a label is 0 or 1. If these "
                "are a model's scores, round them first."
            )
        return [name for name, score in given.items() if score] if given else None

    is_exclusive = all(len(chosen) == 1 for chosen in map(present, table.records()) if chosen is not None)

    def label(record: Record) -> Row:
        if (chosen := present(record)) is not None and len(names) == 1:
            return {"cats": chosen[0] if chosen else f"not {min(names.values())}"}
        return {"cats": chosen[0] if chosen and is_exclusive else chosen}

    return table.with_labels(["cats"], label, "spaCy's categories.")


def _doccano(table: Table) -> Table | None:
    """Read doccano's exports. A text that nobody touched has an empty list, so that never means that none applies."""
    names = set(table.columns)
    if "id" not in names or not names & {"text", "data"}:
        return None
    rows = [table.row(record) for record in table.sample]

    def task_of(row: Row) -> tuple[str, str]:
        return cell_text(row["id"]), cell_text(row.get("text", row.get("data")))

    def person_and_label(row: Row) -> list[Annotation]:
        given = _objects(row["annotations"]) if "annotations" in row else [row]
        return [{"label": (cell_text(one.get("user")), cell_text(one.get("label")))} for one in given]

    # The first releases have an annotation for each person and label, with the label's number for its name.
    early = [one for row in rows for one in _objects(row.get("annotations"))]
    is_early_csv = table.columns[:4] == ["id", "text", "label", "user"] and "".join(table.values[2]).isdecimal()
    if is_early_csv or (early and all("user" in one and "start_offset" not in one for one in early)):
        return _decided(
            table,
            "A doccano",
            ["label"],
            person_and_label,
            task_of,
            lambda pairs: _majority([*_grouped(pairs).values()]),
        )

    column = "cats" if "cats" in names else "label"
    is_sure = bool(names & {"Comments", "entities", "data"})
    cells = [row.get(column) for row in rows]
    lists = [cell for cell in cells if isinstance(cell, list)]
    is_json = lists and (is_sure or names == {"id", "text", "label"})
    is_csv = table.delimiter and table.columns[:2] + table.columns[-2:] == ["id", "text", "label", "Comments"]
    if is_json and not ((is_sure or table.verbatim) and all(isinstance(item, str) for cell in lists for item in cell)):
        return replace(table, lists_choices=True)
    if not is_json and (not is_csv or any(re.search(r"[|;,]| #", cell_text(cell)) for cell in cells)):
        return None  # someone's own table

    def annotations(row: Row) -> list[Annotation]:
        chosen = _choices(row[column] if is_json else re.split(r"#(?!#|$)", cell_text(row[column])))
        return [{column: chosen}] if chosen else []

    labelled = _decided(table, "A doccano", [column], annotations, task_of)
    if not is_sure and [] in lists and max(map(len, lists)) > 1:
        labelled.doubt(
            "An empty list is read as unlabelled. If it means that none applies, rename `label` to `labels`."
        )
    return labelled
