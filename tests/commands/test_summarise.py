"""`summarise`, from files to its page, its workbook and its sheets."""

import copy
import json
import random
import re
import shutil
from collections import Counter
from datetime import date, timedelta
from html import unescape

import numpy as np
import openpyxl
import pytest

from hf_bert_blend import BertBlendError, read_dataset, review, summarise
from hf_bert_blend.summary.wording import Wording

from .. import tiny
from ..server.browser import MARKUP, needs_chromium, on_a_phone

CHANNELS = ["=1+1 $x$", MARKUP, "电话"]


def week(billing, delivery, login, seed=5, strange=0):
    """Billing rises over its ten days."""
    generator = random.Random(seed)
    rows = tiny.tickets(3 * max(billing, delivery, login), seed)
    rows = rows[::3][:billing] + rows[1::3][:delivery] + rows[2::3][:login]
    rows += [
        {"text": "好坏 " + " ".join(generator.choices("0123456789?!", k=7)), "label": "codes"} for _ in range(strange)
    ]
    generator.shuffle(rows)
    for row in rows:
        day = int(10 * generator.random() ** (0.4 if row["label"] == "billing" else 1))
        row |= {"date": f"{date(2026, 3, 9) + timedelta(day):%d/%m/%Y}", "channel": generator.choice(CHANNELS)}
    return rows


def saved(path, rows):
    return tiny.write_csv(path, [{name: cell for name, cell in row.items() if name != "label"} for row in rows])


def labelled(path, rows, skips=lambda number: False):
    """Fill `corrected_label` on each row that has a place in the order."""
    truth = {row["text"]: row["label"] for row in rows}
    book = openpyxl.load_workbook(path)
    header, *cells = book.worksheets[0].iter_rows()
    for row in (dict(zip((cell.value for cell in header), row, strict=True)) for row in cells):
        if row["review_order"].value and not skips(row["review_order"].value):
            row["corrected_label"].value = truth[row["text"].value]
    book.save(path)
    return path


def assert_holds(shares, rows):
    for label, count in Counter(row["label"] for row in rows).items():
        low, high = shares[label]["interval"]
        assert low <= count / len(rows) <= high and high - low < 0.3


@pytest.fixture(scope="module")
def full(router, tmp_path_factory):
    folder = tmp_path_factory.mktemp("summary")
    rows = week(360, 120, 60, strange=60)
    given = {"since": saved(folder / "last.csv", week(150, 150, 150, seed=6)), "verbose": False}
    found = summarise(router, saved(folder / "week.csv", rows), folder / "date", by="date", **given)
    summarise(router, folder / "week.csv", folder / "channel", by="channel", **given)
    return folder, rows, found


def test_it_gives_shares_changes_trends_and_the_new_topic(full):
    _, rows, found = full
    parts = [*found["shares"].values(), *found["new_topics"]]
    assert found["basis"] == "corrected" and sum(part["share"] for part in parts) == pytest.approx(1)
    for label, count in (("billing", 360), ("delivery", 120), ("login", 60)):
        assert found["shares"][label]["interval"][0] <= count / 600 <= found["shares"][label]["interval"][1]
    assert found["since"]["changes"]["billing"]["direction"] == "up" == found["by"]["trends"]["billing"]["direction"]
    assert list(found["by"]["groups"])[:2] == ["2026-03-09", "2026-03-10"]
    [topic] = found["new_topics"]
    assert (
        Counter(rows[number - 2]["label"] for number in topic["rows"]).most_common(1)[0][1] >= 54 >= topic["size"] - 12
    )
    assert topic["interval"][0] <= 60 / 600 <= topic["interval"][1]
    assert sum(group["size"] for group in topic["splits"][0]["groups"].values()) == topic["size"]
    assert topic["keywords"][0] == "好坏" and all(text.startswith("好坏") for text in topic["examples"])
    json.dumps(found, allow_nan=False)


def test_a_quiet_week_has_nothing_to_report(router, tmp_path, command):
    source = saved(tmp_path / "week.csv", week(150, 150, 150, seed=8))
    found = json.loads(
        command("summarise", router, "--input", source, "-o", tmp_path / "a", "--by", "channel", "--json").out
    )
    assert not found["new_topics"] and not any(change["direction"] for change in found["since"]["changes"].values())
    assert "nothing stands out" in (tmp_path / "a" / "index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("by", ["date", "channel"])
def test_every_figure_on_the_page_is_in_the_workbook_and_text_stays_text(full, by):
    page = (full[0] / by / "index.html").read_text(encoding="utf-8")
    book = openpyxl.load_workbook(full[0] / by / "summary.xlsx")

    def figures(html):
        return re.findall(r"\d[\d,]*\.\d", unescape(re.sub("<[^>]*>", " ", html)))

    def shown(cells):
        return [f"{abs(cell.value) * 100:.1f}" for cell in cells if cell.number_format == "0.0%"]

    on_page = re.findall("<tr><td.*?</tr>", page.partition('id="shares"')[2], re.DOTALL)
    shares = [shown(row)[:6] for row in book["Shares"].iter_rows(min_row=2)]
    groups = [shown(row) for row in book["By group"].iter_rows(min_row=2) if row[0].value in tiny.TOPICS]
    assert list(map(figures, [*on_page[1:4], on_page[0]])) == shares
    assert sorted(map(figures, on_page[4:])) == sorted(groups)
    share, *ends, taken = figures(re.search('class="topic".*?<ul>', page, re.DOTALL)[0])
    assert [share, taken] == shown(book["New topics"][2]) and [share, *ends] == shares[3]
    assert all(line in unescape(page) for (line,) in book["Notes"].iter_rows(values_only=True))
    assert "<img" not in page and page.count("<svg") == 4
    assert not any(cell.data_type == "f" for sheet in book for row in sheet.iter_rows() for cell in row)


@needs_chromium
def test_the_page_fits_a_phone(full):
    with on_a_phone() as context:
        page = context.new_page()
        for by in ("date", "channel"):
            page.goto((full[0] / by / "index.html").as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_topics_sheet_trains_once_labelled_and_is_never_lost(router, full, tmp_path):
    folder, rows, found = full
    shutil.copytree(folder / "date", tmp_path / "out")
    sheet = labelled(tmp_path / "out" / found["new_topics"][0]["sheet"], rows)
    read = read_dataset(sheet)
    assert len(read) == found["new_topics"][0]["size"] == read.chosen_count() and read.label_counts()["codes"] >= 54
    summarise(router, folder / "week.csv", tmp_path / "out", verbose=False)
    assert len(read_dataset(sheet)) == len(read) and sheet.with_stem("new_topic_2").exists()
    summarise(router, folder / "last.csv", tmp_path / "out", verbose=False)
    assert sheet.exists() and not sheet.with_stem("new_topic_2").exists()


def test_the_suggested_sample_corrects_a_model_that_has_gone_wrong(router, tmp_path, command, follow):
    rows = week(360, 120, 120)
    for row in rows[::2]:
        row["label"] = row["label"].replace("billing", "fraud")
    arguments = ("summarise", router, "--input", saved(tmp_path / "week.csv", rows), "-o", tmp_path / "out")
    said = follow(command(*arguments).out).out
    checked = labelled(tmp_path / "out" / "checked.xlsx", rows)
    assert "A person checked 150 random rows" in follow(said).out
    arguments += ("--since", saved(tmp_path / "last.csv", week(300, 100, 100, seed=6)))
    found = json.loads(command(*arguments, "--checked", checked, "--by", "channel", "--json").out)
    assert (found["basis"], found["checked"]) == ("checked", 150)
    assert_holds(found["shares"], rows)
    billing = found["since"]["changes"]["billing"]
    assert billing["earlier"] == pytest.approx(0.6, abs=0.05) and billing["direction"] == "down"
    assert billing["earlier"] + billing["change"] == pytest.approx(found["shares"]["billing"]["share"])
    assert found["rows_to_halve_margin"] == pytest.approx(1 / ((1 / 150 - 1 / 600) / 4 + 1 / 600) - 150, abs=3)
    assert {group["basis"] for group in found["by"]["groups"].values()} == {"checked"}
    assert [caution[:24] for caution in found["cautions"]] == ["Only the checked rows ha", "The checked rows rule ou"]
    days = summarise(router, tmp_path / "week.csv", tmp_path / "out", checked=checked, by="date", verbose=False)["by"]
    assert all(day["shares"]["fraud"]["interval"] == [0, 1] for day in days["groups"].values() if day["checked"] < 10)
    assert "billing" not in days["trends"] and days["trends"]["login"]["direction"] != "up"
    json.dumps(days, allow_nan=False)


def test_a_much_repeated_text_widens_the_ranges_until_it_is_checked(router, tmp_path):
    distinct = week(100, 100, 100)
    rows = distinct + [distinct[0] | {"text": "my invoice refund", "label": "login"}] * 60

    def widths(checked):
        found = summarise(router, rows, tmp_path, checked=checked, verbose=False)
        if checked:
            assert_holds(found["shares"], rows)
        return found["shares"]["login"]["interval"][1] - found["shares"]["login"]["interval"][0], found["cautions"]

    wide, cautions = widths(distinct[:150])
    assert wide > 1 / 6 > 2 * widths([*distinct[:150], rows[-1]])[0] and "“my invoice refund”" in cautions[1]
    alone = summarise(router, distinct, tmp_path, verbose=False)["shares"]["login"]["interval"]
    assert widths(None)[0] > 1.5 * (alone[1] - alone[0])


def test_checked_rows_that_are_no_random_sample_are_noticed(router, tmp_path):
    rows = week(100, 100, 100)
    source = saved(tmp_path / "week.csv", rows)

    def with_checked(checked):
        return summarise(router, source, tmp_path / "out", checked=checked, verbose=False)

    review(router, source, tmp_path / "a.xlsx", rows=120, verbose=False)
    assert with_checked(labelled(tmp_path / "a.xlsx", rows))["checked"] == 40
    review(router, source, tmp_path / "b.xlsx", rows=100, random=True, verbose=False)
    assert "skipped" in with_checked(labelled(tmp_path / "b.xlsx", rows, lambda number: number % 4 == 1))["cautions"][0]
    assert "not drawn by the review command" in with_checked(rows[:50])["cautions"][0]
    with pytest.raises(BertBlendError, match="has 90 labelled rows. . of their texts are in"):
        with_checked(week(30, 30, 30, seed=9))
    assert with_checked(rows)["shares"]["login"]["interval"] == pytest.approx([1 / 3] * 2)


def test_multi_label_gives_a_share_for_each_label_and_regression_a_mean(tagger, pricer, tmp_path):
    generator = random.Random(7)
    texts = [tiny.sentence(generator, "billing", *["login"] * (row % 4 == 0)) for row in range(400)]
    shares = summarise(tagger, {"text": texts}, tmp_path / "tags", verbose=False)["shares"]
    assert [shares[label]["share"] for label in tiny.TOPICS] == pytest.approx([1, 0, 0.25], abs=0.1)
    prices = {"billing": 10_000.5, "delivery": 20_000.5, "login": 30_000.5}
    rows = [
        row | {"text": "hello", "text_pair": row["text"], "label": prices[row["label"]]} for row in week(200, 50, 50)
    ]
    for checked in (None, rows[:60]):
        found = summarise(pricer, rows, tmp_path / "mean", checked=checked, by="date", verbose=False)
        assert found["mean"]["interval"][0] < 15_000.5 < found["mean"]["interval"][1] < 18_000 and not found["shares"]


def test_an_export_an_earlier_folder_and_one_without_rows_each_say_what_they_can(router, router_onnx, full, tmp_path):
    folder, _, found = full
    shutil.copytree(router, tmp_path / "earlier", ignore=shutil.ignore_patterns("embeddings.npz"))
    shutil.copytree(router, tmp_path / "bare", ignore=shutil.ignore_patterns("report"))
    onnx, earlier, bare = (
        summarise(model, folder / "week.csv", tmp_path / "out", by="date", verbose=False)
        for model in (router_onnx, tmp_path / "earlier", tmp_path / "bare")
    )
    for same in (onnx, earlier):
        assert same["shares"]["login"]["share"] == pytest.approx(found["shares"]["login"]["share"], abs=1e-3)
        assert len(same["new_topics"]) == 1
    assert bare["basis"] == "counted" and bare["shares"]["login"]["interval"] == [0, 1]
    assert "have no margin" in (tmp_path / "out" / "index.html").read_text(encoding="utf-8")


def test_the_rows_that_trained_the_model_count_by_their_out_of_fold_answers(frozen, tmp_path):
    """Here those answers take billing and delivery for each other, which the correction then undoes."""
    kept = tiny.out_of_fold(frozen)
    folder = shutil.copytree(frozen, tmp_path / "m")
    np.savez(folder / "report/rows/out_of_fold.npz", **kept | {"logits": kept["logits"][:, [1, 0, 2]]})
    shares = summarise(folder, tiny.tickets(400)[::3], tmp_path / "out", verbose=False)["shares"]
    assert shares["billing"]["share"] > 0.8


def test_the_first_releases_folder_can_be_summarised(released, full, tmp_path):
    found = summarise(released / "blend", full[0] / "last.csv", tmp_path / "out", verbose=False)
    assert found["shares"]["login"]["interval"][0] < 1 / 3 < found["shares"]["login"]["interval"][1]


def test_predict_ends_with_the_same_topic(router, full, tmp_path, command):
    said = command("predict", router, "--input", full[0] / "week.csv", "-o", tmp_path / "out.csv").err
    assert re.search(r"Drift: about (9|1[0-2])% of these rows are a new topic \(好坏", said)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--by", "region"], "no column 'region'"),
        (["--by", "text"], "different values"),
        (["--period", "week"], "--by"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(router, full, tmp_path, command, more, cause):
    done = command("summarise", router, "--input", full[0] / "week.csv", "-o", tmp_path / "out", *more)
    assert done.status == 2 and cause in done.err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("count", [1, 3, 25])
def test_a_handful_of_rows_is_no_error(router, tmp_path, count):
    found = summarise(router, week(20, 20, 20)[:count], tmp_path, by="channel", verbose=False)
    assert found["rows"] == count and not found["new_topics"]


def test_one_page_has_several_splits_and_the_commands_that_follow_keep_them(router, full, tmp_path, command, follow):
    folder, rows, _ = full
    options = ["--since", folder / "last.csv", "--by", "date", "--by", "channel"]
    said = command("summarise", router, "--input", folder / "week.csv", "-o", tmp_path, *options).out
    said = follow(said).out
    labelled(tmp_path / "checked.xlsx", rows)
    follow(said)
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("A person checked", "last.csv", "2026-03-10", "电话"))
    assert {"By group", "By group 2"} <= set(openpyxl.load_workbook(tmp_path / "summary.xlsx").sheetnames)


@pytest.mark.parametrize("seed", range(4))
def test_a_change_is_the_difference_of_the_figures_as_they_are_printed(router, tmp_path, seed):
    summarise(router, week(61, 37, 23, seed), tmp_path, since=week(29, 43, 31, seed + 9), verbose=False)
    header, *rows = openpyxl.load_workbook(tmp_path / "summary.xlsx")["Shares"].values
    for row in (dict(zip(header, row, strict=True)) for row in rows):
        assert row["Change"] == pytest.approx(row["Share"] - row["Earlier"], abs=1e-9)


def test_a_change_that_the_model_is_too_unsure_of_is_said_to_be_that(full):
    found = copy.deepcopy(full[2])
    found["since"]["changes"]["billing"] |= {"direction": None, "answers_moved": "up"}
    found["shares"]["delivery"]["interval"] = [0.0, 0.6]
    headlines = " ".join(Wording(found).headlines())
    assert "answers billing more often" in headlines and "cannot tell how many are delivery" in headlines
