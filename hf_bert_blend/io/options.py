"""The options of reading."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any

from ..base.errors import BertBlendError
from ..base.options import Flag
from ..base.records import Column, Columns
from .formats.names import plain
from .formats.table import MAX_CHARACTERS as MAX_CHARACTERS
from .formats.table import Layout

SINGLE_LABEL = "single_label"
MULTI_LABEL = "multi_label"
REGRESSION = "regression"
_TYPED_DELIMITERS = {"\\t": "\t", "tab": "\t", "space": " "}
_flag = partial(Flag, panel="Reading the data (guessed if left out)")
Chosen = Column | Sequence[Column] | None


@dataclass(kw_only=True)
class ReadSettings:
    """How to read a source. Whatever is left out is guessed. A column is a name or a position counted from 1."""

    text: Annotated[
        Chosen, _flag("The text column, by name or position from 1. Repeat it to join several.", list[str])
    ] = None
    label: Annotated[Chosen, _flag("The label column. Repeat it for a 0/1 column for each label.", list[str])] = None
    text_pair: Annotated[Column | None, _flag("The column with the second text of a pair.", str)] = None
    label_sep: Annotated[str | None, _flag("What stands between several labels in a cell.")] = None
    missing_label: Annotated[
        str | Sequence[str] | None, _flag("What a label cell holds on a row with no label, such as NA.", list[str])
    ] = None
    people: Annotated[
        str | Sequence[str] | None, _flag("A value of your labelled_by column that means a person, or all.", list[str])
    ] = None
    task: Annotated[str | None, _flag("single_label, multi_label or regression.")] = None
    sheet: Annotated[str | int | None, _flag("The workbook's sheet, by name or position.", str)] = None
    delimiter: Annotated[str | None, _flag("The separator between cells: one character, or tab.")] = None
    encoding: Annotated[str | None, _flag("Such as utf-8, gb18030 or cp1252.")] = None
    header: Annotated[bool | None, _flag("Whether the first row names the columns.")] = None

    def reading(self) -> dict[str, Any]:
        """Return these options alone, as keywords, from the settings of any job that reads data."""
        more = {name: value for name in ("group", "rename") if (value := getattr(self, name, None)) is not None}
        return {field.name: getattr(self, field.name) for field in fields(ReadSettings)} | more

    def __post_init__(self) -> None:
        if self.task is not None:
            task = self.task.lower().replace("-", "_").removesuffix("_classification")
            self.task = {"classification": SINGLE_LABEL, "multilabel": MULTI_LABEL}.get(task, task)
            if self.task not in (SINGLE_LABEL, MULTI_LABEL, REGRESSION):
                raise BertBlendError(f"--task must be single_label, multi_label or regression, not {task!r}.")
        if self.delimiter is not None:
            self.delimiter = _TYPED_DELIMITERS.get(self.delimiter, self.delimiter)
            if len(self.delimiter) != 1 or self.delimiter in "\"'\\\r\n":
                raise BertBlendError(f"--delimiter must be one character, such as ; or 'tab', not {self.delimiter!r}.")
        if self.label_sep == "":
            raise BertBlendError("--label-sep is empty. Give the character that stands between labels in a cell.")


@dataclass(kw_only=True)
class ReadOptions(ReadSettings):
    inherited: bool = False  # these were given for the training file, and yield to what this one has
    by_machines: bool = False  # these are the rows that no person labelled
    group: Column | None = None  # rows with one value in it must share a fold
    rename: dict[str, str] | None = None  # each old label's new name

    @property
    def texts(self) -> list[Column]:
        return one_or_several(self.text)

    @property
    def labels(self) -> list[Column]:
        return one_or_several(self.label)

    @property
    def missing_labels(self) -> list[str]:
        return [str(name).strip() for name in one_or_several(self.missing_label)]

    def layout(self, trained_on: Columns, labelled: bool = True) -> Layout:
        earlier = [*trained_on.get("text", []), *trained_on.get("label", []), trained_on.get("text_pair")]
        given = [*self.texts, *self.labels, self.text_pair, self.group, *earlier]
        expected = frozenset(plain(name) for name in given if isinstance(name, str) and not name.isdigit()) - {""}
        return Layout(self.sheet, self.delimiter, self.encoding, self.header, expected, self.inherited, labelled)


def one_or_several(columns: Any) -> list[Any]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)
