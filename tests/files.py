"""Small files to read, and ways to change a workbook below what openpyxl allows."""

import csv
import os
import shutil
import subprocess
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_bert_blend import read_dataset

PLACES = ["attic", "barn", "cellar", "dairy", "forge", "garden", "hall", "kitchen", "loft", "mill", "porch", "shed"]
FAULTS = {"damp": "water drips in the", "draught": "cold air blows through the", "pests": "mice have got into the"}
ROWS = [{"text": f"{words} {place}", "label": label} for place in PLACES for label, words in FAULTS.items()]
GRID = [["text", "label"], *([row["text"], row["label"]] for row in ROWS)]
LONG = "word " * 20_000
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes, links or signals")
needs_libreoffice = pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(folder, content, name="data.csv", **options):
    return read_dataset(saved(folder / name, content), **options)


def lines(pattern, top=""):
    return top + "".join(pattern.format(**row) + "\n" for row in ROWS)


def with_labels(labels, header="text,label"):
    return "\n".join([header, *(f"remark number {index},{label}" for index, label in enumerate(labels))])


def sheet_of(grid=GRID):
    sheet = openpyxl.Workbook().active
    for row in grid:
        sheet.append(row)
    return sheet


def saved_sheet(path, sheet, changes=None):
    """`changes` are replacements in the XML of every part."""
    sheet.parent.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, xml in parts.items():
            for old, new in (changes or {}).items():
                xml = xml.replace(old, new)
            archive.writestr(name, xml)
    return path


def converted(paths, kind, folder):
    """The files as LibreOffice saves them."""
    profile = f"-env:UserInstallation={(folder.parent / 'profile').as_uri()}"
    subprocess.run(["soffice", profile, "--headless", "--convert-to", kind, "--outdir", folder, *paths], check=True)
    return [folder / f"{path.stem}.{kind}" for path in paths]


def repeated(text, count):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), [text])


def saved_parquet(folder, column, **options):
    pq.write_table(pa.table({"text": column}), folder / "a.parquet", compression="zstd", **options)
    return folder / "a.parquet"


def after_rows(xml):
    return {"</sheetData>": f"{xml}</sheetData>"}


def saved_ods(path, down, across):
    """With one stray cell, so far from the data."""
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in GRID)
    rows += f'<table:table-row table:number-rows-repeated="{down}"><table:table-cell/></table:table-row>'
    rows += f'<table:table-row><table:table-cell table:number-columns-repeated="{across}"/>{cell(1)}</table:table-row>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<content><table:table table:name="S">{rows}</table:table></content>')
    return path


def lines_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
