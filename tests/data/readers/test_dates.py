import datetime

import pandas as pd
import pytest

from bayes_ctmc.core.errors import InputError, Option
from tests.data.readers.helpers import read_panel

DATES = [datetime.date(2020, 1, 15), datetime.date(2020, 3, 4), datetime.date(2021, 3, 4)]


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d%b%Y"]
    + ["%d-%b-%y", '"%B %d, %Y"', "%a %d %B %Y", "%d/%m/%Y 08:30", "%Y-%m-%dT08:30:00+01:00"],
)
def test_unambiguous_date_formats_are_inferred(date_format, write_file):
    rows = "".join(f"1,{date.strftime(date_format)},{i}\n" for i, date in enumerate(DATES))
    intervals = read_panel(write_file("id,t,s\n" + rows), unit="days").intervals
    assert intervals[["start", "duration"]].to_numpy().tolist() == [[0, 49], [49, 365]]


def test_dates_count_from_an_origin(write_workbook):
    frame = {"id": 1, "t": DATES, "s": [1, 2, 1], "born": "2019-01-15"}
    workbook = write_workbook(data=[list(frame), *pd.DataFrame(frame).to_numpy().tolist()])
    for source in (frame, workbook, {**frame, "t": pd.to_datetime(DATES)}):
        assert read_panel(source).intervals["duration"].tolist() == [49 / 365.25, 365 / 365.25]
        assert read_panel(source, unit="day", origin="2020-01-01").covariates["t"].tolist() == [
            14,
            63,
        ]
        assert read_panel(source, unit="day", origin="born").intervals["start"].tolist() == [
            365,
            414,
        ]
    with pytest.raises(ValueError, match="cannot be measured in 'cycle'"):
        read_panel(frame, unit="cycle")


@pytest.mark.parametrize(
    ("times", "date_format", "days"),
    [(["03-04-2020", "04-04-2020"], "%d-%m-%Y", 1), (["03-04-2020", "04-04-2020"], "%m-%d-%Y", 31)]
    + [([43831, 43900], "excel", 69), (pd.to_timedelta([0, 36], unit="h"), None, 1.5)],
)
def test_date_format_resolves_ambiguity(times, date_format, days):
    panel = read_panel({"id": 1, "t": times, "s": [1, 2]}, unit="day", date_format=date_format)
    assert panel.intervals["duration"].tolist() == [days]


def read_times(times, **options):
    return read_panel({"id": 1, "t": times, "s": range(len(times))}, **options)


@pytest.mark.parametrize(
    ("codes", "unit", "date_format"),
    [
        ([201911, 201912, 202001], "month", "%Y%m"),
        ([201911.0, 201912.0, 202001.0], "month", "%Y%m"),
        (["112019", "122019", "012020"], "month", "%m%Y"),
        ([1911, 1912, 2001], "month", "%y%m"),
        ([201951, 201952, 202001], "week", "%G%V"),
        ([20193, 20194, 20201], "quarter", "%Y%q"),
        ([2019364, 2019365, 2020001], "day", "%Y%j"),
        ([191230, 191231, 200101], "day", "%y%m%d"),
        (["30122019", "31122019", "01012020"], "day", "%d%m%Y"),
        ([201912300800, 201912310800, 202001010800], "day", "%Y%m%d%H%M"),
    ],
)
def test_date_codes_raise_and_the_named_format_reads_them(codes, unit, date_format):
    with pytest.raises(InputError) as error:
        read_times(codes, unit=unit)
    assert Option("date_format", date_format) in error.value.options
    panel = read_times(codes, unit=unit, date_format=date_format)
    assert panel.intervals["duration"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([2019.11, 2019.12, 2020.01], "date codes"),
        ([2019.3, 2019.4, 2020.1], "date codes"),
        ([20191130, 20191231, 20200199], "Row 2 has 20200199"),
        ([20191130, 20191231, 99991231], "Row 2 has 99991231"),
        ([0, 1, 2.5, 999], "Row 3 has 999.0 .*placeholder"),
        ([0, 100, 400, -99], "Row 3 has -99 .*placeholder"),
        ([2001, 2002, 9999], "Row 2 has 9999 .*placeholder"),
        (["2020-01-01", "2021-01-01", "0001-01-01"], "Row 2 has '0001-01-01'"),
        (pd.to_datetime(["2020-01-01", "2021-01-01", "1899-12-30"]), "Row 2 .*placeholder"),
    ],
)
def test_codes_and_sentinels_raise(times, message):
    with pytest.raises(InputError, match=message):
        read_times(times)


@pytest.mark.parametrize(
    "times",
    [[2001, 2002, 2012], [70, 85, 99], [0, 400, 999], [2019.25, 2019.5, 2020.1], [-120, -99, 0]]
    + [["1898-05-01", "1900-01-01", "1903-01-01"], ["2150-01-01", "2151-03-01", "2152-01-01"]],
)
def test_ordinary_times_are_accepted(times):
    assert len(read_times(times).intervals) == 2


@pytest.mark.parametrize(
    ("born", "date_format"),
    [("20/03/48", "%d/%m/%y"), ("20/03/21", "%d/%m/%y"), ("20-Mar-21", None), ("2048-03-20", None)],
)
def test_birth_date_in_wrong_century_raises(born, date_format):
    frame = {"id": 1, "t": ["2020-01-15", "2022-01-15"], "s": [1, 2], "born": born}
    with pytest.raises(InputError, match=f"Row 0 has '{born}' in column 'born'.*century"):
        read_panel(frame, origin="born", date_format=date_format)


def test_origin_between_visits_gives_negative_times():
    frame = {"id": 1, "t": ["2020-01-15", "2022-01-15"], "s": [1, 2], "surgery": "2020-01-25"}
    assert read_panel(frame, origin="surgery", unit="day").intervals["start"].tolist() == [-10]


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (["2019Q3", "2019Q4", "2020Q2"], "quarter"),
        (["Q3 2019", "Q4 2019", "Q2 2020"], "quarter"),
        (pd.PeriodIndex(["2019Q3", "2019Q4", "2020Q2"], freq="Q"), "quarter"),
        (pd.PeriodIndex(["2019-12", "2020-01", "2020-03"], freq="M"), "month"),
        (pd.PeriodIndex(["2019", "2020", "2022"], freq="Y"), "year"),
        (pd.PeriodIndex(["2019-12-31", "2020-01-01", "2020-01-03"], freq="D"), "day"),
    ],
)
def test_periods_have_equal_lengths(times, unit):
    assert read_times(times, unit=unit).intervals["duration"].tolist() == [1, 2]
