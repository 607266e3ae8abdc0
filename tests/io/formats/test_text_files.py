import csv
import io
import json

import pytest

from hf_bert_blend import BertBlendError
from hf_bert_blend.io.formats.delimited import write_csv
from hf_bert_blend.io.options import ReadOptions
from hf_bert_blend.io.reading import open_texts, read_texts

from ...files import ROWS, lines, read, saved

CHINESE = "text,label\n" + "".join(
    f"{place}的屋顶又漏水了请尽快派人来修,维修\n" for place in ["厨房", "卧室", "阳台", "书房"]
)


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
def test_one_broken_character_is_refused_and_then_found_by_its_line(tmp_path, encoding):
    content = CHINESE.encode(encoding).replace("阳".encode(encoding), "阳".encode(encoding)[:-1])
    with pytest.raises(BertBlendError, match="broken.*`encoding`"):
        read(tmp_path, content)
    with pytest.raises(BertBlendError, match="line 4"):
        read(tmp_path, content, encoding=encoding)


def test_an_encoding_in_doubt_can_be_named(tmp_path):
    content = "text,label\nL’évier fuit,dégât\nÇa sent le gaz,fuite\n".encode("mac_roman")
    with pytest.raises(BertBlendError, match="mac_roman"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding="mac_roman")[0] == {"text": "L’évier fuit", "label": "dégât"}


def test_a_pasted_log_keeps_its_colour_codes(tmp_path):
    rows = read(tmp_path, lines("\x1b[1;33m{text}\x1b[0m,{label}", "text,label\n"))
    assert rows.texts() == [f"\x1b[1;33m{row['text']}\x1b[0m" for row in ROWS]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ('"a 2" pipe burst"', 'a 2" pipe burst'),
        ('"the gap is 3""', 'the gap is 3"'),
        ('"a 2" pipe, burst"', 'a 2" pipe, burst'),
        ('"it says "low" again"', 'it says "low" again'),
        (r'"it says \"low\", again"', 'it says "low", again'),
    ],
)
def test_a_bare_quote_in_a_quoted_cell(tmp_path, cell, text):
    rows = read(tmp_path, lines('"{text}","{label}"', f'text,label\n{cell},"damp"\n'))
    assert list(rows) == [{"text": text, "label": "damp"}, *ROWS]
    assert any("line 2" in note.lower() for note in rows.notes)


@pytest.mark.parametrize(
    ("rows", "line"), [('"Hello,\nit drips",damp\n"a 2" pipe",damp', 4), ('"Hello,\na 2" pipe",damp', 2)]
)
def test_a_broken_quote_among_line_breaks_is_refused(tmp_path, rows, line):
    with pytest.raises(BertBlendError, match=f"line {line}: a quote"):
        read(tmp_path, lines('"{text}",{label}', f"text,label\n{rows}\n"))


@pytest.mark.parametrize("third", ['"{""ImportId"":""start""}","{""ImportId"":""Q1""}","{""ImportId"":""Q2""}"\n', ""])
def test_a_survey_has_more_header_rows(tmp_path, third):
    top = f"StartDate,Q1,Q2\nStart Date,What is wrong?,Whose job is it?\n{third}"
    assert list(read(tmp_path, lines("2026-05-01,{text},{label}", top))) == ROWS


def test_speech_in_a_file_that_does_not_quote(tmp_path):
    assert read(tmp_path, lines("{text}\t{label}", '"Wet" or "dry"\tdamp\n'), "a.tsv").text(0) == '"Wet" or "dry"'


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_single_quotes(tmp_path, quoting):
    rows, file = [{"text": "it's wet, very wet", "label": "damp"}, *ROWS], io.StringIO()
    csv.writer(file, quotechar="'", quoting=quoting).writerows(row.values() for row in rows)
    assert list(read(tmp_path, file.getvalue())) == rows


@pytest.mark.parametrize(
    "pattern",
    ["__label__{label},{text}", "__label__{label} , {text}", '__label__{label};"{text}"', "{text} __label__{label}"],
)
def test_fasttext_labels_end_where_the_text_begins(tmp_path, pattern):
    assert list(read(tmp_path, lines(pattern), "a.txt")) == ROWS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yml", lines("- {label}: {text}", "faults:\n")),
        ("a.txt", lines("- kind: {label}\n  note: {text}")),
        ("a.txt", lines("# {label}\n* {text}")),
        ("a.txt", lines("<note kind='{label}'>{text}, still</note>", "<?xml version='1.0'?>\n")),
        ("a.txt", lines("Again {text}\nToday {text}")),
        ("a.txt", lines("2025-01-02 {text}\n2025-01-03 {text}")),
        ("a.txt", lines("the {text}\nmy {text}")),
    ],
)
def test_what_is_not_a_label_and_a_text_is_refused_with_what_was_seen(tmp_path, name, content):
    with pytest.raises(BertBlendError, match=content[:4]):
        read(tmp_path, content, name)


def test_a_label_and_a_text_can_be_insisted_on(tmp_path):
    rows = read(tmp_path, lines("Again {text}\nToday {text}"), "a.txt", delimiter="space")
    assert rows.label_counts() == {"Again": 36, "Today": 36}


@pytest.mark.parametrize("mark", ",;")
def test_sentences_with_commas_are_whole_texts(tmp_path, mark):
    content = lines(f"Sorry{mark} {{text}}")
    assert list(read_texts(saved(tmp_path / "a.csv", content), ReadOptions(), None)) == content.splitlines()


def test_text_that_is_not_used_is_named(tmp_path):
    content = "".join(f"Fault no {n},{row['text']} and it has been so for weeks now\n" for n, row in enumerate(ROWS))
    texts = open_texts(saved(tmp_path / "a.csv", content), ReadOptions(), None)
    assert texts.text == [1] and any("not used: 'column 1'" in note for note in texts.table.notes)


@pytest.mark.parametrize("depth", [150, 50_000])
def test_json_that_is_nested_too_deep(tmp_path, depth):
    with pytest.raises(BertBlendError, match="limit of 100 levels"):
        read(tmp_path, '{"a":' * depth + "1" + "}" * depth, "a.json")


def test_too_many_columns(tmp_path):
    with pytest.raises(BertBlendError, match="16,384 columns"):
        read(tmp_path, "\n".join(json.dumps({"text": "a b", f"key {n}": 1}) for n in range(17_000)), "a.jsonl")
    with pytest.raises(BertBlendError, match="16,384 columns"):
        read(tmp_path, ("text,label" + ",x" * 17_000 + "\n") * 3)


def test_rows_under_several_keys_are_not_guessed_between(tmp_path):
    with pytest.raises(BertBlendError, match="spring, autumn"):
        read(tmp_path, json.dumps({"spring": ROWS, "autumn": ROWS}), "a.json")


def test_a_file_that_is_all_ours_stays_text():
    write_csv(file := io.StringIO(), [["=1+1", "-$5", "-5", "@home", 2.5, None]])
    assert file.getvalue() == "'=1+1,'-$5,-5,@home,2.5,\r\n"


def test_english_with_a_few_windows_characters_needs_no_encoding(tmp_path):
    text = "Hello — could someone look at this today?\n\nThanks, Zoë"
    content = lines("{text},{label}", "text,label\n") + f'"{text}",damp\n'
    assert read(tmp_path, content.encode("cp1252"))[-1]["text"] == text


@pytest.mark.parametrize("rare", ["café", "😀", "it’s"])
def test_one_rare_character_keeps_a_file_utf_8(tmp_path, rare):
    assert read(tmp_path, lines("{text},{label}", "text,label\n") + f"{rare},damp\n")[-1]["text"] == rare
