from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import BertBlendError
from .names import plain

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label", "multi_label", "regression"
MAX_CHARACTERS = 1_000_000
MAX_LABELS = 10_000
MAX_WORKBOOK_BYTES = 500_000_000

Column = str | int
_TYPED_DELIMITERS = {"\\t": "\t", "tab": "\t", "space": " "}


@dataclass
class ReadOptions:
    """How to read a source. Whatever is left out is guessed. A column is a name or a position counted from 1."""

    text: Column | Sequence[Column] | None = None
    label: Column | Sequence[Column] | None = None
    text_pair: Column | None = None
    label_sep: str | None = None
    task: str | None = None
    sheet: str | int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    remembered: dict[str, Any] = field(default_factory=dict)  # the columns used in training
    inherited: bool = False  # these were given for the training file, and yield to what this one has

    def __post_init__(self) -> None:
        if self.task is not None:
            task = self.task.lower().replace("-", "_").removesuffix("_classification")
            self.task = {"classification": SINGLE_LABEL, "multilabel": MULTI_LABEL}.get(task, task)
            if self.task not in (SINGLE_LABEL, MULTI_LABEL, REGRESSION):
                raise BertBlendError(f"--task must be single_label, multi_label or regression, not {task!r}.")
        if self.delimiter is not None:
            self.delimiter = _TYPED_DELIMITERS.get(self.delimiter, self.delimiter)
            if len(self.delimiter) != 1:
                raise BertBlendError(f"--delimiter must be one character or 'tab', not {self.delimiter!r}.")
        if self.label_sep == "":
            raise BertBlendError("--label-sep is empty. Give the character that stands between labels in a cell.")

    @property
    def texts(self) -> list[Column]:
        return _as_list(self.text)

    @property
    def labels(self) -> list[Column]:
        return _as_list(self.label)

    @property
    def expected_names(self) -> set[str]:
        """Column names that were asked for or used in training. A row that has one is likely the header."""
        earlier = [name for role in ("text", "text_pair", "label") for name in _as_list(self.remembered.get(role))]
        given = [*self.texts, *self.labels, self.text_pair, *earlier]
        return {plain(name) for name in given if isinstance(name, str) and not name.isdigit()} - {""}


def _as_list(columns: Column | Sequence[Column] | None) -> list[Column]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int) else list(columns)
