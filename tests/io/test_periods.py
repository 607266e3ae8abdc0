"""Dates as people spell them."""

from datetime import date, timedelta

import pytest

from hf_bert_blend import BertBlendError
from hf_bert_blend.summary.groups import read_groups

DAYS = [date(2026, 3, 9) + timedelta(day) for day in range(8)]
SPELLINGS = [
    *("%Y-%m-%d", "%Y-%m-%d 23:59:00", "%Y-%m-%dT23:59:00-08:00", "%Y/%m/%d", "%Y%m%d", "%Y年%m月%d日 下午3:00"),
    *("%d/%m/%Y", "%m/%d/%Y 11:30 PM", "%d.%m.%y", "%d-%m-%Y", "%d %B %Y", "%b %d, %Y", "%d-%b-%y"),
    *("%y/%m/%d", "Montag, %d. März %Y um 09:05:00", "%d mars %Y", "%d de marzo de %Y", "%d марта %Y г."),
    *(
        "%a, %d %b %Y 23:00:00 -0800",
        "%a %b %d %Y 10:00:00 GMT+0100 (Central European Time)",
        "%a %b %d 10:00:00 +0000 %Y",
    ),
]
NUMBERS = [(date(1899, 12, 30), 1, 0.5), (date(1970, 1, 1), 86400, 7), (date(1970, 1, 1), 86_400_000, 7)]
WRITTEN = [[day.strftime(spelling) for day in DAYS] for spelling in SPELLINGS]
WRITTEN += [[str((day - start).days * unit + more) for day in DAYS] for start, unit, more in NUMBERS]


@pytest.mark.parametrize("cells", WRITTEN, ids=lambda cells: cells[0])
def test_every_spelling_gives_the_same_days_and_weeks(cells):
    groups = read_groups("Created at", [*cells[::-1], ""], None, None)
    assert groups.names == [*map(str, DAYS), "(no date)"] and groups.of_row.tolist() == [7, 6, 5, 4, 3, 2, 1, 0, 8]
    assert read_groups("Created at", cells, "week", None).of_row.tolist() == [0] * 7 + [1]


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-12", "2027-01"],
        ["Dec 2026", "January 2027"],
        ["Dec-26", "Jan-27"],
        ["12/2026", "1/2027"],
        ["2026年12月", "2027年1月"],
    ],
)
def test_months_are_not_split_into_days(cells):
    assert read_groups("when", cells, "day", None).names == ["2026-12", "2027-01"]


@pytest.mark.parametrize(("days", "period"), [(20, "day"), (90, "week"), (400, "month")])
def test_the_period_follows_the_span_and_not_a_mistyped_year(days, period):
    cells = [str(DAYS[0] + timedelta(day % days)) for day in range(400)]
    assert read_groups("date", [*cells, "2062-03-09"], None, None).period == period


def test_an_unclear_order_is_asked_about():
    cells = ["03/04/2026", "03/05/2026"]
    with pytest.raises(BertBlendError, match="day first or its month first"):
        read_groups("date", cells, None, None)
    assert read_groups("date", cells, "month", True).names == ["2026-04", "2026-05"]
    assert read_groups("date", cells, "month", False).names == ["2026-03"]
    with pytest.raises(BertBlendError, match="two orders"):
        read_groups("date", ["13/04/2026", "04/13/2026"], None, None)


def test_other_values_are_groups_whatever_their_case():
    assert read_groups("channel", ["Email", "May", "email ", "Email", ""], None, None).names == [
        "Email",
        "May",
        "(empty)",
    ]
    assert read_groups("store", ["45001", "45000", "45001"], None, None).names == ["45000", "45001"]
    with pytest.raises(BertBlendError, match="200 different values"):
        read_groups("id", [f"x{number}" for number in range(200)], None, None)


@pytest.mark.parametrize("spelling", ["%b-%d", "%d-%b", "%B %d"])
def test_days_with_no_year_are_not_taken_for_years(spelling):
    groups = read_groups("Created", [day.strftime(spelling) for day in DAYS], None, None)
    assert [name[5:] for name in groups.names] == [day.strftime("%m-%d") for day in DAYS]


def test_dates_that_a_spreadsheet_has_half_swapped():
    cells = [f"2026-{day.day:02}-03 00:00:00" if day.day <= 12 else day.strftime("%d/%m/%Y") for day in DAYS]
    assert read_groups("Created", cells, None, None).names == list(map(str, DAYS))


@pytest.mark.parametrize(
    "cells",
    [["Gen 2", "Pro 5", "Set 1"], ["1.5", "2.5", "3.5"], ["10-20", "1-9", "2-5"], ["4.1.10", "4.3.11", "5.1.12"]],
)
def test_values_that_some_language_takes_for_dates_are_not(cells):
    assert read_groups("product", cells, None, None).period is None
