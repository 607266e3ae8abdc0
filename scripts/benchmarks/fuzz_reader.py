"""Damage small files of each format, and look for a traceback or a hang in reading them and writing them back.

python scripts/benchmarks/fuzz_reader.py --seconds 600
"""

import argparse
import faulthandler
import io
import json
import random
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from pathlib import Path

import openpyxl
from openpyxl.worksheet.table import Table

from hf_bert_blend import BertBlendError, read_dataset
from hf_bert_blend.data.formats.files import free_names, write_table
from hf_bert_blend.data.options import ReadOptions
from hf_bert_blend.data.reading import open_texts

SLOW_SECONDS, HUNG_SECONDS = 2, 120
ROWS = [(f"note {n} says the {('kiln', 'loom', 'dam')[n % 3]} is down", "abc"[n % 3]) for n in range(9)]
PIECES = [
    *(bytes([code]) for code in b"\"',;|\t\n\r\\[](){}#:-=<>&*! 09\0\x1b\xff"),
    *b"__label__ null 1e999 -1 1.0 TRUE #N/A \\ud83d \\u0000 sep=".split(),
    *b'XFD 1048576 t="s" t="d" t="b" s="1" <f/> <v/>'.split(),
]
VALUES = [
    None,
    True,
    -1,
    0.5,
    "",
    "text",
    "accept",
    [],
    {},
    [[]],
    [{}],
    [0, 1],
    {"text": "a b"},
    {"1": {}},
    ["a", None],
]
KEYS = ["text", "label", "data", "columns", "schema", "answer", "accept", "cats", "result", "value", "1", "T-2"]


def workbook() -> bytes:
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [("text", "label", "day"), *((*row, 7) for row in ROWS), ("a last note", None, "=1+1")]:
        book.active.append(row)
    book.active["C2"].number_format, book.active["C3"].number_format = "000", "yyyy-mm-dd"
    book.active.merge_cells("B10:B11")
    book.active.column_dimensions["E"].hidden = True
    book.active.add_table(Table(displayName="Notes", ref="A1:C9"))
    book.save(content)
    return content.getvalue()


def documents() -> list[object]:
    plain = [{"text": text, "label": label} for text, label in ROWS]
    choices = [[{"result": [{"from_name": "kind", "value": {"choices": [label]}}]}] for _, label in ROWS]
    return [
        {"count": 9, "page": {"rows": plain}},
        {f"T-{n}": row for n, row in enumerate(plain)},
        {"columns": ["text", "label"], "data": ROWS},
        {name: {n: row[name] for n, row in enumerate(plain)} for name in plain[0]},
        {name: [row[name] for row in plain] for name in plain[0]},
        [{"data": {"text": text}, "annotations": done} for (text, _), done in zip(ROWS, choices, strict=True)],
        [{"annotator": 1, "annotation_id": 2, "text": text, "kind": {"choices": [label]}} for text, label in ROWS],
        [row | {"answer": "accept"} for row in plain],
        [{"id": 1, "text": text, "label": [label]} for text, label in ROWS],
        [{"text": text, "cats": {name: name == label for name in "abc"}} for text, label in ROWS],
    ]


def text_files() -> list[tuple[str, str]]:
    layouts = [
        ("csv", "text,label\n", "{},{}\n"),
        ("csv", "Title\n\n", '"{}, more\nlines";"{}|b"\r\n'),
        ("csv", "", "'{}; more';{}\n"),
        ("csv", "text,label\n", "{},\"['{}', 'b']\"\n"),
        ("tsv", "", "{}\t(0, 1)\t{}\n"),
        ("txt", "", "__label__{1} {0}\n"),
        ("txt", "", "{1}x {0}\n"),
        ("jsonl", "", '{{"text": "{}", "label": "{}"}}\n'),
        ("yml", "nlu:\n", "- intent: {1}\n  examples: |\n    - [{0}](kind)\n"),
        ("md", "", "## intent:{1}\n- {0}\n"),
    ]
    return [(suffix, top + "".join(line.format(*row) for row in ROWS)) for suffix, top, line in layouts]


def damaged(content: bytes, chance: random.Random) -> bytes:
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(content) + 1)
        piece = chance.choice([chance.choice(PIECES), b"", content[at : at + chance.randint(1, 40)]])
        content = content[:at] + piece * chance.choice([1] * 12 + [2, 3000]) + content[at + chance.randint(0, 3) :]
    return content


def reshaped(value: object, chance: random.Random, rate: float) -> object:
    if chance.random() < rate:
        return chance.choice(VALUES)
    if isinstance(value, dict):
        return {
            chance.choice(KEYS) if chance.random() < rate else k: reshaped(v, chance, rate) for k, v in value.items()
        }
    return [reshaped(item, chance, rate) for item in value] if isinstance(value, list | tuple) else value


def repacked(content: bytes, chance: random.Random) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed, "w") as new:
        chosen = chance.choice(old.namelist() + ["xl/worksheets/sheet1.xml"] * 10 + ["xl/tables/table1.xml"] * 2)
        for name in old.namelist():
            new.writestr(name, damaged(old.read(name), chance) if name == chosen else old.read(name))
    return packed.getvalue()


def use(path: Path, chance: random.Random) -> None:
    options = {"encoding": chance.choice([None, "utf-8", "utf-8", "cp1252"])}
    if chance.random() < 0.6:
        read_dataset(
            path, task=chance.choice([None, None, None, "single_label", "multi_label", "regression"]), **options
        )
        return
    texts = open_texts(path, ReadOptions(**options), None)
    own = path.suffix if path.suffix in (".json", ".xlsx") else ".csv"
    output = path.with_name("out" + chance.choice([own] * 6 + [".csv", ".jsonl", ".parquet", ".xlsx"]))
    rows = ((record, [str(texts.of(record))[:9]]) for record in texts.table.records())
    write_table(output, texts.table, dict.fromkeys(free_names(texts.table, ["answer"]), str), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, folder = random.Random(arguments.seed), Path(tempfile.mkdtemp())
    book, texts, shapes = workbook(), text_files(), documents()
    outcomes, end = Counter(read=0, refused=0, traceback=0, slow=0), time.monotonic() + arguments.seconds
    while time.monotonic() < end:
        suffix, text = chance.choice(texts)
        suffix, content = chance.choice(
            [
                *[(suffix, damaged(text.encode(), chance))] * 4,
                *[("json", json.dumps(reshaped(chance.choice(shapes), chance, chance.choice([0.02, 0.2]))).encode())]
                * 2,
                ("json", damaged(json.dumps(chance.choice(shapes)).encode(), chance)),
                *[("xlsx", book)] * 2,
            ]
        )
        path = folder / f"case.{suffix}"
        path.write_bytes(chance.choice([repacked] * 5 + [damaged])(book, chance) if content is book else content)
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
        start, outcome = time.process_time(), "read"
        try:
            use(path, chance)
        except BertBlendError:
            outcome = "refused"
        except Exception:
            outcome = "traceback"
            traceback.print_exc(limit=-2)
        outcome = "slow" if time.process_time() - start > SLOW_SECONDS and outcomes.total() > 200 else outcome
        outcomes[outcome] += 1
        if outcome in ("traceback", "slow"):
            print(outcome, path.rename(path.with_stem(f"{outcome}-{outcomes[outcome]}")), flush=True)
    print(dict(outcomes))
    raise SystemExit(bool(outcomes["traceback"] + outcomes["slow"]))


if __name__ == "__main__":
    main()
