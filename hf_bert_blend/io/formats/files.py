"""Which format a file is read or written in. A format that needs a slow import gets it when it is met."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...base.errors import BertBlendError, NoLabels
from . import lines, rasa
from .csv_rows import DELIMITERS, ONE_COLUMN
from .decoding import encoding_of, lines_of, suffix_of
from .delimited import delimited_table, detect_delimiter, is_punctuation, write_delimited
from .json_rows import json_table, write_json
from .names import is_known, plain
from .table import Added, Answered, Layout, Record, Table, Worklist, first_rows

_TABLES = (".csv", ".tsv", ".tab")
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_WRITTEN = (*_TABLES, ".txt", *_JSON, ".xlsx", ".xlsm", ".parquet")
TABLE_SUFFIXES = (*_TABLES, *_JSON, *_WORKBOOKS, ".parquet")
DATA_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".yml", ".yaml")
_PACKED = re.compile(r"\.(numbers|zip|bz2|zst|xz|7z|pdf|docx|spacy|(tar|xls.?|ods|parquet)\.gz)$", re.IGNORECASE)
_MARKUP = re.compile(r"\.(ya?ml|md|xml|html?|toml|ini|arff|sql|rtf|conllu?)")
_MARKUP_START = re.compile(r"<\?xml|<!doctype|<html|<table|\{\\rtf|@relation|-docstart-|%yaml", re.IGNORECASE)


def read_table(path: Path, layout: Layout) -> Table:
    """Open a file in the format that its ending shows or, for text, its first lines."""
    if packed := _PACKED.search(path.name):
        raise BertBlendError(
            f"{path}: {packed[0]} files are not read. Unpack it, or save it as .xlsx, CSV or JSON Lines."
        )
    suffix = suffix_of(path)
    if suffix in _WORKBOOKS:
        from .workbook import workbook_table

        return workbook_table(path, layout)
    if suffix in (".parquet", ".pq"):
        from .parquet import parquet_table

        return parquet_table(path)
    encoding = encoding_of(path, layout.encoding)
    if suffix in _JSON and not layout.delimiter:
        return json_table(path, encoding)
    return _text_table(path, encoding, layout)


def _text_table(path: Path, encoding: str, layout: Layout) -> Table:
    suffix = suffix_of(path)
    sample = first_rows(Record(0, [line]) for line in lines_of(path, encoding) if line.strip())
    first = [str(row.cells[0]) for row in sample]
    if not first:
        raise BertBlendError(f"{path} is empty.")
    top = first[0].strip()
    is_table = suffix in _TABLES
    if layout.delimiter == " " and layout.labelled and '"' not in top and len({x.count(" ") for x in first}) > 1:
        return lines.label_first_table(path, encoding)
    if layout.delimiter:
        return delimited_table(path, encoding, layout.delimiter, layout)
    if not is_table and re.match(r'(\[\s*)?\{\s*"', "".join(first[:3]).lstrip()):
        return json_table(path, encoding)
    if not is_table and rasa.is_rasa(path, encoding, first):
        return rasa.rasa_table(path, encoding)
    if layout.labelled and (_MARKUP.fullmatch(suffix) or _MARKUP_START.match(top)):
        raise BertBlendError(
            f"{path} starts with {top[:50]!r}, and is in no format that is read here. Save it as CSV, xlsx or JSON "
            "Lines, with a column of texts and one of labels."
        )
    header_mark = next((mark for mark in DELIMITERS if sum(map(is_known, top.split(mark))) >= 2), None)
    if not header_mark and lines.is_fasttext(first, is_table):
        return lines.fasttext_table(path, encoding, first)
    delimiter = header_mark or detect_delimiter(path, encoding, first)
    if not delimiter and sum(lines.FASTTEXT_MARK in line for line in first) * 2 > len(first):  # labels after the text
        return lines.fasttext_table(path, encoding, first)

    names = top.split(delimiter) if delimiter else []
    if delimiter and is_punctuation(first, delimiter) and any(len(name.split()) > 3 for name in names):
        names = []  # a sentence, even if it starts with "Question,"
    has_header = header_mark or layout.header or any(is_known(name) or plain(name) in layout.expected for name in names)
    if not layout.labelled and not header_mark:
        if plain(top) in layout.expected - {"text"} or (is_table and is_known(top)):
            return delimited_table(path, encoding, ONE_COLUMN, layout)
        # Sentences have commas of their own, so here a comma alone does not make a table.
        if delimiter and not has_header and (is_punctuation(first, delimiter) or not (is_table or delimiter == "\t")):
            delimiter = None
    is_loose = not delimiter or (not has_header and is_punctuation(first, delimiter))
    if layout.labelled and not is_table and is_loose and lines.starts_with_labels(first):
        return lines.label_first_table(path, encoding)
    if delimiter or is_table:
        return delimited_table(path, encoding, delimiter or ONE_COLUMN, layout)
    if layout.labelled:
        raise NoLabels(
            f"{path}: found no label column in lines such as {top[:50]!r}. Name the separator with --delimiter. If "
            "each line is a label, a space and a text, that is `--delimiter space`."
        )
    return lines.plain_table(path, encoding)


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _WRITTEN:
        raise BertBlendError(f"Cannot tell what to write as {path}. End its name with one of {', '.join(_WRITTEN)}.")


def keeps_lists(path: Path) -> bool:
    return path.suffix.lower() in (*_JSON, ".parquet")


def free_names(table: Table, names: Iterable[str]) -> list[str]:
    """Return the names, all with the first suffix that makes none of them an existing column or key."""
    taken = {name.casefold().partition(".")[0] for name in table.columns}
    names = list(names)
    suffix = ""
    attempt = 1
    while any(f"{name}{suffix}".casefold() in taken for name in names):
        attempt += 1
        suffix = f"_{attempt}"
    return [f"{name}{suffix}" for name in names]


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def write_table(path: Path, table: Table, added: Added, rows: Answered, worklist: Worklist | None = None) -> None:
    """Write the table whole and in its order, with the added columns. Only a workbook takes the `worklist`."""
    if is_workbook(path):
        from .workbook import write_workbook

        write_workbook(path, table, added, rows, worklist)
    elif path.suffix.lower() == ".parquet":
        from .parquet import write_parquet

        write_parquet(path, table, added, rows)
    else:
        (write_json if path.suffix.lower() in _JSON else write_delimited)(path, table, added, rows)
