"""Columns of times and dates. An ambiguous date, a period code or a sentinel is an error."""

import contextlib
import re
from collections.abc import Hashable
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any

import numpy as np
import pandas as pd

from ...core.errors import InputError, Option
from ...core.units import DAYS_PER_UNIT
from .numbers import find_missing_cells, is_numeric_text, read_numbers, validate_number
from .sources import Table, reject_cells

TIME_OF_DAY = r"[ T,]+([0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: ?[AaPp][Mm])?)$"
UNAMBIGUOUS_FORMATS = ("%Y-%m-%d", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y")
AMBIGUOUS_FORMATS = {
    r"[0-9]{1,2}-[0-9]{1,2}-[0-9]{4}": ("%d-%m-%Y", "%m-%d-%Y"),
    r"[0-9]{1,2}-[0-9]{1,2}-[0-9]{2}": ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
}
YEAR = r"(?:19|20)\d\d"
MONTH = "(?:0[1-9]|1[0-2])"
DAY = r"(?:0[1-9]|[12]\d|3[01])"
QUARTER_PATTERNS = {r"^(\d{4})[-/ ]?[Qq]([1-4])$": r"\1\2", r"^[Qq]([1-4])[-/ ]?(\d{4})$": r"\2\1"}
SERIAL_EPOCHS = {"excel": "1899-12-30", "excel1904": "1904-01-01"}
# Numbers that encode a date, by format; the first match is reported.
DATE_CODE_PATTERNS = {
    "%Y%m": rf"{YEAR}(?:\.?{MONTH}|\.1)",
    "%G%V": rf"{YEAR}(?:0[1-9]|[1-4]\d|5[0-3])",
    "%Y%q": rf"{YEAR}\.?[1-4]",
    "%Y%j": rf"{YEAR}[0-3]\d\d",
    "%Y%m%d%H%M": rf"{YEAR}{MONTH}{DAY}\d{{4}}",
    "%Y%m%d%H%M%S": rf"{YEAR}{MONTH}{DAY}\d{{6}}",
    "%m%Y": f"(?:[1-9]|1[0-2]){YEAR}",
    "%d%m%Y": f"[1-3]?[0-9]{MONTH}{YEAR}",
    "%m%d%Y": f"1?[0-9]{DAY}{YEAR}",
    "%y%m%d": rf"\d\d{MONTH}{DAY}",
}
SENTINEL_NUMBERS = [sign * (10**digits - 1) for digits in range(2, 10) for sign in (1, -1)]
SENTINEL_DATES = np.array(
    [
        "1753",
        "1800",
        "1899-12-30",
        "1899-12-31",
        "1900",
        "2099",
        "2099-12-31",
        "2100",
        "2199-12-31",
    ],
    "datetime64[us]",
).view(np.int64)
SENTINEL_PROBLEM = "it looks like a placeholder for an unknown time. Replace it with the true one."
# About 82 years; as a serial date, 1982.
MAX_ENTRY_AGE_DAYS = 30_000
TICKS_PER_DAY = 86_400e6
TICKS_PER_YEAR = DAYS_PER_UNIT["year"] * TICKS_PER_DAY


@dataclass(frozen=True, eq=False)
class Times:
    """A column of times as `ticks`. Dates use microseconds, so equal gaps are exactly equal."""

    name: Hashable
    ticks: np.ndarray
    ticks_per_unit: float
    table: Table
    is_dated: bool = False
    date_format: str | None = None

    def read_option(self, value: Any, name: str, subject: np.ndarray) -> Any:
        """Return in ticks the option `name`: one time, or a column with one for each subject."""
        is_column = isinstance(value, str) and self.table.has_column(value)
        column = self.table.get_column(value) if is_column else pd.Series([value], name=name)
        if self.is_dated:
            ticks = (_read_dates if is_column else _read_date_option)(column, self.date_format)
        elif is_column:
            ticks = read_numbers(column, self.table) * self.ticks_per_unit
        else:
            return validate_number(value, name) * self.ticks_per_unit
        is_sentinel = _find_sentinels(ticks, self.ticks, self.is_dated)
        if is_column:
            reject_cells(column, is_sentinel, SENTINEL_PROBLEM)
            first = pd.Series(ticks).groupby(subject).transform("first")
            reject_cells(column, first != ticks, f"the subject's first row has another {name}.")
        elif name == "end" and is_sentinel.any():
            raise InputError(t"{Option(name, value)}: {SENTINEL_PROBLEM}")
        if self.is_dated:
            ticks = _equalize_months(ticks, self.date_format)
        return ticks if is_column else ticks[0]

    def create_visits(self, subject: np.ndarray, code: np.ndarray, origin: Any) -> pd.DataFrame:
        """Create visits whose `start` counts from `origin`; for dates, by default the first."""
        rows = self.table.cells.index
        visits = pd.DataFrame({"subject": subject, "time": self.ticks, "code": code, "row": rows})
        times = visits.groupby("subject")["time"]
        if origin is None:
            origin_ticks = times.transform("min") if self.is_dated else 0
        else:
            origin_ticks = self.read_option(origin, "origin", subject)
        if self.is_dated and isinstance(origin, str) and self.table.has_column(origin):
            column = self.table.get_column(origin)
            is_late = origin_ticks > times.transform("max") + TICKS_PER_YEAR
            is_abbreviated = ~column[origin_ticks > self.ticks].astype("str").str.contains(r"\d{4}")
            problem = "it is later than the visit. Check its century, and use a four-digit year."
            reject_cells(column, is_late | rows.isin(is_abbreviated.index[is_abbreviated]), problem)
        return visits.assign(start=(self.ticks - origin_ticks) / self.ticks_per_unit)


def read_times(column: pd.Series, table: Table, unit: str, date_format: str | None) -> Times:
    """Read a column of numbers in `unit`, dates, or timedeltas."""
    column = table.remove_value_labels(column)
    date_format = date_format or _infer_period_format(column)
    if date_format == "excel" and table.has_1904_epoch:
        date_format = "excel1904"
    if date_format is None and column.dtype.kind != "m" and has_numbers(column):
        values = read_numbers(column, table)
        distinct = pd.unique(values)[:1000]
        # Every date code has four digits or more, and matching patterns is slow.
        is_short = np.count_nonzero(distinct < 1000) > len(distinct) / 2
        texts = pd.Series([] if is_short else [f"{value:.15g}" for value in distinct])
        if is_short or texts.str.fullmatch(YEAR + MONTH + DAY).mean() < 0.5:
            reject_cells(column, _find_sentinels(values, values, False), SENTINEL_PROBLEM)
            if not is_short:
                _reject_date_codes(column, texts, values, unit)
            return Times(column.name, values, 1.0, table)
    if unit not in DAYS_PER_UNIT:
        raise ValueError(f"Dates cannot be measured in {unit!r}. Use {', '.join(DAYS_PER_UNIT)}.")
    ticks_per_unit = DAYS_PER_UNIT[unit] * TICKS_PER_DAY
    if column.dtype.kind == "m":
        reject_cells(column, column.isna(), "every row needs a time.")
        ticks = column.to_numpy("timedelta64[us]").astype(np.int64)
        return Times(column.name, ticks, ticks_per_unit, table)
    ticks = _read_dates(column, date_format)
    reject_cells(column, _find_sentinels(ticks, ticks, True), SENTINEL_PROBLEM)
    ticks = _equalize_months(ticks, date_format)
    return Times(column.name, ticks, ticks_per_unit, table, True, date_format)


def _infer_period_format(column: pd.Series) -> str | None:
    """Return the format of quarters such as 2019Q3, or of Periods of a month or longer."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return "%Y-%m" if re.match("[MQY]", column.array.freqstr) else None
    if column.dtype.kind in "iuf":
        return None
    is_quarter = column.head(100).astype("str").str.match("|".join(QUARTER_PATTERNS))
    return "%Y%q" if is_quarter.mean() > 0.5 else None


def has_numbers(column: pd.Series) -> bool:
    """Return whether a column of times holds numbers, and not dates."""
    if column.dtype.kind in "iufbM":
        return column.dtype.kind != "M"
    text = column[~find_missing_cells(column)].head(1000).astype("str").str.strip()
    is_date = text.str.contains(r"\d[-/. ]+\w+[-/., ]+\d|[A-Za-z]{3}.*\d\d|\d{4}-\d")
    return bool(is_numeric_text(text).sum() >= (is_date & ~is_numeric_text(text)).sum())


def _reject_date_codes(column: pd.Series, texts: pd.Series, values: np.ndarray, unit: str) -> None:
    """Reject numbers such as 201912 and 202001, whose differences are not durations."""
    patterns = dict(DATE_CODE_PATTERNS)
    if unit == "month":
        patterns["%y%m"] = rf"\d\d{MONTH}"
    formats = [
        key for key, pattern in patterns.items() if texts.str.fullmatch(pattern).mean() > 0.9
    ]
    if _are_serial_dates(str(column.name), values, unit):
        formats.append("excel")
    if formats:
        raise InputError(
            t"Column {column.name!r} holds {', '.join(texts[:3])}, which look like date codes and "
            t"not {unit}s. If they are, write them in digits only, with any zeros, and pass ",
            _format_choices(formats),
            ". If not, subtract the first time from the column.",
        )


def _are_serial_dates(name: str, values: np.ndarray, unit: str) -> bool:
    """Return whether `values` look like a spreadsheet's day numbers, and not like ages in days."""
    if unit not in DAYS_PER_UNIT or not 15_000 < values.min() <= values.max() < 80_000:
        return False
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_recent = values.min() > MAX_ENTRY_AGE_DAYS and "age" not in words
    return unit != "day" or is_recent or any(word.endswith("date") for word in words)


def _format_choices(formats: list[str]) -> Template:
    choices = t"{Option('date_format', formats[0])}"
    return t"{choices} or {_format_choices(formats[1:])}" if formats[1:] else choices


def _find_sentinels(values: np.ndarray, times: np.ndarray, is_dated: bool) -> np.ndarray:
    """Return which values are placeholders, such as 9999 or 1900-01-01, far from other times."""
    candidates = SENTINEL_DATES if is_dated else [*SENTINEL_NUMBERS, 999.9, 9999.9, 99991231]
    is_sentinel = np.zeros(len(values), bool)
    for candidate in np.unique(values[np.isin(values, candidates)]):
        others = np.concatenate([values, times])
        others = others[~np.isin(others, candidates)]
        if len(others) > 1:
            max_gap = 10 * TICKS_PER_YEAR if is_dated else 3 * np.ptp(others)
            is_only_negative = not is_dated and candidate < 0 <= others.min()
            if is_only_negative or 0 < max_gap < np.abs(others - candidate).min():
                is_sentinel |= values == candidate
    if is_dated:
        years = 1970 + values / TICKS_PER_YEAR
        is_sentinel |= (years < 1600) | (years > 2250)
    return is_sentinel


def _equalize_months(ticks: np.ndarray, date_format: str | None) -> np.ndarray:
    """Give every month the mean length, if `date_format` has months or quarters but no days."""
    if not re.search("%[mbBq]", date_format or "") or re.search("%-?[de]", date_format or ""):
        return ticks
    dates = pd.DatetimeIndex(ticks.view("datetime64[us]"))
    months = 12 * (dates.year - 1970) + dates.month - 1 + (dates.day - 1) / dates.days_in_month
    return np.round(months.to_numpy() * (TICKS_PER_YEAR / 12)).astype(np.int64)


def _read_dates(column: pd.Series, date_format: str | None) -> np.ndarray:
    """Parse a column of dates as microseconds since 1970."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    codes, distinct = pd.factorize(column)
    if column.dtype.kind == "M":
        dates = pd.Series(pd.to_datetime(distinct, utc=True))
    else:
        text = pd.Series(distinct).astype("str").str.strip()
        text = text.str.replace(r"^(\d{4,})\.0$", r"\1", regex=True)
        dates = _parse_dates(text, date_format, column)
        is_abbreviated = "%y" in date_format if date_format else ~text.str.contains(r"\d{4}")
        is_future = (dates > pd.Timestamp.now()) & is_abbreviated
        problem = "its century is unclear. Write the year with four digits."
        reject_cells(column, np.append(is_future, False)[codes], problem)
    ticks = np.append(dates.to_numpy("datetime64[us]"), np.datetime64("NaT", "us"))[codes]
    expected = f"in the format {date_format!r}" if date_format else "in a known format"
    remedy = t"Correct it, or pass its format, such as {Option('date_format', '%d/%m/%Y')}."
    reject_cells(column, np.isnat(ticks), t"it is not a date {expected}. {remedy}")
    return ticks.astype(np.int64)


def _read_date_option(column: pd.Series, date_format: str | None) -> np.ndarray:
    """Parse one date: a date object, ISO text, or text in `date_format`."""
    (value,) = column.tolist()
    # A year or month alone could mean its start or its end.
    if not re.fullmatch(r"\d{4}(\.0|\D\d\d?)?", str(value)):
        for candidate in ("ISO8601", date_format):
            with contextlib.suppress(ValueError):
                return _read_dates(column, candidate)
    option = Option(str(column.name), value)
    raise InputError(t"{option} is not a clear date. Write it as in '2020-12-31'.")


def _parse_with_format(text: pd.Series, date_format: str) -> pd.Series:
    # strptime has no directive for quarters, and needs a weekday with an ISO week.
    if date_format == "%Y%q":
        for pattern, replacement in QUARTER_PATTERNS.items():
            text = text.str.replace(pattern, replacement, regex=True)
    if date_format.endswith("%q"):
        text = text.str[:-1] + text.str[-1].map({"1": "01", "2": "04", "3": "07", "4": "10"})
        date_format = date_format.replace("%q", "%m")
    if date_format.endswith("%V"):
        text = text + "-1"
        date_format += "-%u"
    # pandas reads "now" and "today" under any format.
    text = text.where(text.str.contains("[0-9]"))
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).dt.as_unit("us")


def _parse_dates(text: pd.Series, date_format: str | None, column: pd.Series) -> pd.Series:
    is_iso = text.str.match(r"[0-9]{4}-[0-9]{2}(?:-|$)|[0-9]{8}$")
    iso_dates = _parse_with_format(text.where(is_iso), "ISO8601")
    if date_format in SERIAL_EPOCHS:
        days = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
        epoch = SERIAL_EPOCHS[date_format]
        dates = pd.to_datetime(days.where(days.between(61, 1e5)), unit="D", origin=epoch)
        return dates.dt.as_unit("us").fillna(iso_dates)
    if date_format is not None:
        # A workbook's date cells are ISO text by now, whatever format they are shown in.
        dates = _parse_with_format(text, date_format)
        return dates if date_format[:2] + date_format[3:5] == "%Y%d" else dates.fillna(iso_dates)
    if is_iso.all():
        return iso_dates
    dates = _parse_free_form(text[~is_iso], column)
    is_numeric = text[~is_iso].str.match(r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.]").all()
    if is_numeric and iso_dates.dt.day.max() <= 12 and (dates.dt.day > 12).all():
        raise InputError(
            t"Column {column.name!r} mixes dates like {text[is_iso].iloc[0]!r} with text such as "
            t"{text[~is_iso].iloc[0]!r}, as when a spreadsheet has swapped day and month. Check "
            t"the dates and use one format, or pass the text's {Option('date_format')}."
        )
    return iso_dates.fillna(dates)


def _parse_free_form(text: pd.Series, column: pd.Series) -> pd.Series:
    """Parse dates with any punctuation, month names, and an optional time of day."""
    days = text.str.replace(TIME_OF_DAY, "", regex=True).str.lower()
    for pattern, replacement in (
        (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|([0-9])(?:st|nd|rd|th)\b", r"\1"),
        (r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", r"-\1-"),
        (r"[-/., ]+", "-"),
    ):
        days = days.str.replace(pattern, replacement, regex=True)
    days = days.str.strip("-")
    dates = _parse_with_format(days, UNAMBIGUOUS_FORMATS[0])
    for date_format in UNAMBIGUOUS_FORMATS[1:]:
        dates = dates.fillna(_parse_with_format(days[dates.isna()], date_format))
    for pattern, formats in AMBIGUOUS_FORMATS.items():
        group = days[days.str.fullmatch(pattern)]
        dates = dates.fillna(_parse_unique_order(group, formats, text, column))
    time_of_day = text.str.extract(TIME_OF_DAY)[0].fillna("0:00")
    times = {c: pd.to_datetime(f"1970-01-01 {c}", errors="coerce") for c in time_of_day.unique()}
    return dates + (pd.to_datetime(time_of_day.map(times)) - pd.Timestamp(0))


def _parse_unique_order(
    days: pd.Series, formats: tuple[str, ...], text: pd.Series, column: pd.Series
) -> pd.Series:
    """Parse with the one order of day, month and year that is valid for every date."""
    candidates = {date_format: _parse_with_format(days, date_format) for date_format in formats}
    valid_formats = [
        date_format for date_format, dates in candidates.items() if dates.notna().all()
    ]
    best = (
        candidates[valid_formats[0]]
        if valid_formats
        else max(candidates.values(), key=pd.Series.count)
    )
    for alternative in valid_formats[1:]:
        differs = candidates[alternative] != best
        if differs.any():
            example = text[differs.idxmax()]
            mark = next(character for character in example if not character.isdigit())
            choices = _format_choices([valid.replace("-", mark) for valid in valid_formats])
            problem = t"the order of day and month is ambiguous. Give the format: {choices}."
            reject_cells(column, column.astype("str").str.strip() == example, problem)
    return best
