"""A column of dates, in the spellings that people use, as days, weeks or months."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache

from ..base.errors import BertBlendError
from .formats.names import plain
from .formats.table import as_number

PERIODS = ("day", "week", "month")
_MOST_DAYS = 31
_MOST_WEEKS = 26
_MOST_FAILURES = 50  # before any date is met. The library tries every language on a text that is none
_DATE_NAME = re.compile(r"dat[eu]|time|day|creat|sent|receiv|open|clos|\b(at|ts|on|dt)$|日期|时间", re.IGNORECASE)
_CLOCK = re.compile(r"(?<![\d+-])\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?(GMT|UTC)?[+-]\d\d:?\d\d( \(.*\))?)?")
_NUMERIC = re.compile(r"(?<![\d:])(?<!\d[-/.])(?<!\d\. )(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_MONTH_AND_NUMBER = re.compile(r"([^\W\d]{3,9})-(\d\d)")
_VERSION = re.compile(r"\d\.\d\d?\.\d\d?|\d\d\.\d\.\d\d?")
_ISO_WEEK = re.compile(r"(\d{4})[- ]?W(\d\d?)", re.IGNORECASE)
_EXCEL_EPOCH = date(1899, 12, 30)
Dated = tuple[date, str]  # the first day, and the period that the spelling stands for


def _from_number(text: str, is_named: bool) -> Dated | None:
    """Read 20260305 anywhere, but Excel's serial numbers and Unix times only in a column named like a date."""
    number = as_number(text) or 0
    if re.fullmatch(r"(19|20)\d{6}(\d{6})?", text):
        return date(int(text[:4]), int(text[4:6]), int(text[6:8])), "day"
    if is_named and re.fullmatch(r"(19|20)\d{4}", text):
        return date(int(text[:4]), int(text[4:]), 1), "month"
    if is_named and 20_000 < number < 80_000:
        return _EXCEL_EPOCH + timedelta(int(number)), "day"
    seconds = next((number / unit for unit in (1, 1000) if is_named and 5e8 < number / unit < 4e9), None)
    return (datetime.fromtimestamp(seconds, UTC).date(), "day") if seconds else None


def _numeric_order(column: str, matches: Sequence[re.Match[str]], day_first: bool | None) -> str:
    """Decide the order of dates such as 05/03/26, which only the whole column can show."""
    firsts, lasts = ({match[part] for match in matches} for part in (1, 4))
    is_possible = all(len(match[4]) == 2 and int(match[3]) <= 12 and 0 < int(match[4]) <= 31 for match in matches)
    if is_possible and len(lasts) > max(len(firsts), 2):  # messages span more days than years
        return "YMD"
    if day_first is not None:
        return "DMY" if day_first else "MDY"
    days = next((match[0] for match in matches if int(match[1]) > 12 >= int(match[3])), None)
    months = next((match[0] for match in matches if int(match[3]) > 12 >= int(match[1])), None)
    unclear = next((match[0] for match in matches if match[2] != "." and int(match[1]) != int(match[3])), None)
    if days and months:
        raise BertBlendError(f"{column!r} has dates in two orders, such as {days!r} and {months!r}. Write them alike.")
    if unclear and not (days or months):
        raise BertBlendError(
            f"In {column!r}, {unclear!r} could have its day first or its month first, and no other date says which. "
            "Add --day-first or --month-first."
        )
    return "MDY" if months else "DMY"


def _unswapped(dates: dict[str, Dated]) -> dict[str, Dated]:
    """Undo a spreadsheet that expected the other order, swapped each date that it could and left the rest as text."""
    typed = [day for text, (day, _) in dates.items() if _NUMERIC.search(text)]
    stored = {text: day for text, (day, _) in dates.items() if re.match(r"\d{4}-\d\d-\d\d", text)}
    if not (typed and stored and min(day.day for day in typed) > 12 >= max(day.day for day in stored.values())):
        return dates
    swapped = dates | {text: (date(day.year, day.day, day.month), "day") for text, day in stored.items()}
    return min(dates, swapped, key=lambda read: max(read.values())[0] - min(read.values())[0])


def read_dates(column: str, texts: Collection[str], day_first: bool | None) -> dict[str, Dated]:
    """Read those of the distinct `texts` that are dates. A time of day and its zone stay as written."""
    from dateparser.date import DateDataParser

    is_named = bool(_DATE_NAME.search(plain(column)))
    at_noon = {text: _CLOCK.sub("12:00", text) for text in texts if re.search(r"\d", text) and len(text) < 100}
    distinct = sorted(set(at_noon.values()))
    order = _numeric_order(column, [match for text in distinct if (match := _NUMERIC.search(text))], day_first)
    # Excel writes March 2026 as Mar-26, and others the 26th of March. Again, there are more days than years.
    short = [match for text in distinct if (match := _MONTH_AND_NUMBER.fullmatch(text))]
    are_years = len({match[2] for match in short}) <= len({match[1] for match in short})
    settings = {"PARSERS": ["absolute-time"], "PREFER_DAY_OF_MONTH": "first", "PREFER_DATES_FROM": "past"}

    @cache
    def parser(order: str, is_english: bool) -> DateDataParser:
        own = settings | {"DATE_ORDER": order, "REQUIRE_PARTS": ["month"]}
        return DateDataParser(["en"] if is_english else None, settings=own)

    def parsed(text: str) -> Dated | None:
        if week := _ISO_WEEK.fullmatch(text):
            return date.fromisocalendar(int(week[1]), int(week[2]), 1), "week"
        has_year = bool(re.search(r"\d{4}|\d\D+\d+\D+\d|\d\W*[^\W\d]+\W*\d", text))
        if as_number(text) is not None and not re.fullmatch(r"\d\d?\.\d{4}|\d{4}\.\d\d", text):
            return _from_number(text, is_named)
        is_version = _VERSION.fullmatch(text) and not is_named and day_first is None
        if is_version or not (has_year or re.search(r"[^\W\d]", text)):  # such as 4.1.10, 1.5 or 10-20
            return None
        text = _MONTH_AND_NUMBER.sub(r"\1 20\2", text) if are_years and not has_year else text
        # In some language, "Gen 2" and "Pro 5" are days.
        own = order if _NUMERIC.search(text) else "YMD" if re.match(r"\D*\d{4}\D", text) else "MDY"
        read = parser(own, not (has_year or is_named)).get_date_data(text)
        return (read.date_obj.date(), read.period) if read.date_obj and read.period in PERIODS else None

    dates: dict[str, Dated] = {}
    for tried, text in enumerate(distinct):
        if tried > _MOST_FAILURES + 10 * len(dates):
            break
        with suppress(ValueError, OverflowError):
            dates |= {text: dated} if (dated := parsed(text)) else {}
    dates = _unswapped(dates)
    return {text: dates[plainer] for text, plainer in at_noon.items() if plainer in dates}


def choose_period(dates: Collection[Dated], asked: str | None) -> str:
    """Choose one that gives a readable number of periods, and is no finer than the dates are written."""
    days = sorted(day for day, _ in dates)
    stray = len(days) // 50  # a mistyped year must not turn a week into months
    span = (days[-1 - stray] - days[stray]).days
    fitting = "day" if span < _MOST_DAYS else "week" if span < 7 * _MOST_WEEKS else "month"
    return max(asked or fitting, *(period for _, period in dates), key=PERIODS.index)


def start_of(day: date, period: str) -> date:
    """Return the first day of the period that holds `day`. A week starts on Monday."""
    return day.replace(day=1) if period == "month" else day - timedelta(day.weekday() * (period == "week"))
