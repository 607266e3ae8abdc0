"""A column of dates, in the spellings that people use, as days, weeks or months."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from ..errors import BertBlendError
from .formats.names import plain
from .formats.table import as_number

PERIODS = ("day", "week", "month")
_MOST_DAYS = 31
_MOST_WEEKS = 26
_DATE_NAME = re.compile(r"date|time|day|creat|sent|receiv|open|clos|updat|\b(at|ts|on|dt)$|日期|时间", re.IGNORECASE)
_WEEKDAY = r"(?:[^\W\d]+\.?,? +)?"
_YEAR_FIRST = re.compile(rf"{_WEEKDAY}(\d{{4}}) ?[-/.年년] ?(\d\d?) ?(?:[-/.月월] ?(\d\d?)(?!\d).*|[月월]?)")
_YEAR_LAST = re.compile(rf"{_WEEKDAY}(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d)(?:[ ,T].*)?")
_MONTH_FIRST = re.compile(r"(\d\d?)[-/.](\d{4})")
_ISO_WEEK = re.compile(r"(\d{4})[- ]?W(\d\d?)", re.IGNORECASE)
_EXCEL_EPOCH = date(1899, 12, 30)
Dated = tuple[date, str]  # the first day, and the period that the spelling stands for


def _from_number(text: str, is_named: bool) -> Dated | None:
    """20260305 anywhere. Excel's serial numbers and Unix times only in a column that is named like a date."""
    number = as_number(text) or 0
    if re.fullmatch(r"(19|20)\d{6}(\d{6})?", text):
        return date(int(text[:4]), int(text[4:6]), int(text[6:8])), "day"
    if is_named and re.fullmatch(r"(19|20)\d{4}", text):
        return date(int(text[:4]), int(text[4:]), 1), "month"
    if is_named and 20_000 < number < 80_000:
        return _EXCEL_EPOCH + timedelta(int(number)), "day"
    seconds = next((number / unit for unit in (1, 1000) if is_named and 5e8 < number / unit < 4e9), None)
    return (datetime.fromtimestamp(seconds, UTC).date(), "day") if seconds else None


def _from_words(text: str) -> Dated | None:
    """Whatever the text leaves out is taken from a default, so it is read with two."""
    from dateutil.parser import parse

    text = re.sub(r"\s*(GMT|UTC)?[+-]\d{4}\s*\(.*\)$", "", text)  # JavaScript's time zone
    text = re.sub(r"^([A-Za-z]{3,9})[- ]'?(\d\d)$", r"\1 20\2", text) if "-" in text else text  # Excel's Mar-26
    one, other = (parse(text, default=day, ignoretz=True) for day in (datetime(2000, 1, 1), datetime(2004, 3, 2)))
    if (one.year, one.month) != (other.year, other.month):
        return None
    return one.date(), "day" if one.day == other.day else "month"


def _parsed(text: str, day_first: bool, is_named: bool) -> Dated | None:
    with suppress(ValueError, OverflowError):
        if found := _YEAR_FIRST.fullmatch(text):
            return date(int(found[1]), int(found[2]), int(found[3] or 1)), "day" if found[3] else "month"
        if found := _YEAR_LAST.fullmatch(text):
            day, month = (found[1], found[3]) if day_first else (found[3], found[1])
            return date(int(found[4]) + 2000 * (len(found[4]) == 2), int(month), int(day)), "day"
        if found := _MONTH_FIRST.fullmatch(text):
            return date(int(found[2]), int(found[1]), 1), "month"
        if found := _ISO_WEEK.fullmatch(text):
            return date.fromisocalendar(int(found[1]), int(found[2]), 1), "week"
        if re.search(r"[A-Za-z]{3}", text) and re.search(r"\d\d", text):
            return _from_words(text)
        return _from_number(text, is_named)
    return None


def _is_day_first(column: str, texts: Collection[str]) -> bool:
    found = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    days = next((match[0] for match in found if int(match[1]) > 12 >= int(match[3])), None)
    months = next((match[0] for match in found if int(match[3]) > 12 >= int(match[1])), None)
    unclear = next((match[0] for match in found if match[2] != "." and int(match[1]) != int(match[3])), None)
    if days and months:
        raise BertBlendError(f"{column!r} has dates in two orders, such as {days!r} and {months!r}. Write them alike.")
    if unclear and not (days or months):
        raise BertBlendError(
            f"In {column!r}, {unclear!r} could have its day first or its month first, and no other date says which. "
            "Add --day-first or --month-first."
        )
    return not months


def read_dates(column: str, texts: Collection[str], day_first: bool | None) -> dict[str, Dated]:
    """Those of the distinct `texts` that are dates. A time of day and its zone are left as they were written."""
    day_first = _is_day_first(column, texts) if day_first is None else day_first
    is_named = bool(_DATE_NAME.search(plain(column)))
    return {text: found for text in texts if (found := _parsed(text, day_first, is_named))}


def choose_period(dates: Collection[Dated], asked: str | None) -> str:
    """One that gives a readable number of periods, and is no finer than the dates are written."""
    days = sorted(day for day, _ in dates)
    stray = len(days) // 50  # a mistyped year must not turn a week into months
    span = (days[-1 - stray] - days[stray]).days
    fitting = "day" if span < _MOST_DAYS else "week" if span < 7 * _MOST_WEEKS else "month"
    return max(asked or fitting, *(period for _, period in dates), key=PERIODS.index)


def start_of(day: date, period: str) -> date:
    """A week starts on Monday."""
    return day.replace(day=1) if period == "month" else day - timedelta(day.weekday() * (period == "week"))
