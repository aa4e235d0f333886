"""Recognition of a data file's layout, from its column names and first rows."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ...core.text import normalize_name
from ...core.units import DAYS_PER_UNIT
from ...data.rating_scales import DEFAULT_WORDS, WITHDRAWN_WORDS, are_ratings
from ...data.readers import layouts, sources
from ...data.readers.dates import has_numbers
from ...data.readers.numbers import MISSING_WORDS, is_numeric_text
from ...data.readers.tabular_files import MAX_HEADER_ROW, find_filled_cells

_SAMPLE_ROWS = 5000
_SUBJECT = (
    r"(?:subj(?:ect)?|usubj|patient|pat|pt|person|participant|issuer|obligor|firm|company|case"
    r"|individual|respondent|p)? ?(?:id|num|number|no|code|name)|subject|patient|person|issuer"
    r"|participant|obligor|firm|company|individual|respondent"
)
_TIME = (
    r"t|(?:.* )?(?:time|date|day|week|month|quarter|year)s?(?: .*)?|seen",
    r"(?:.* )?age|visit|wave|period",
)
_STATE = (r"s|(?:.* )?(?:state|stage|rating)", r"(?:.* )?(?:status|grade|class)|health|outcome")
_ORIGIN = r"(?:state ?)?from(?: state| rating)?|s0|origin"
_DESTINATION = r"(?:state ?)?to(?: state| rating)?|s1|destination"
_END = r"(?:.* )?(?:end|last|exit|cens\w*|futime|follow ?up|fu)(?: .*)?"
DEATH_PATTERN = re.compile(r"(?i)dead|deaths?|died|deceased|default(?:ed)?")


@dataclass(frozen=True)
class Layout:
    """A reader and its options. `examples` are for required options that the file does not show."""

    reader: str
    options: dict[str, Any] = field(default_factory=dict)
    examples: dict[str, Any] = field(default_factory=dict)


def read_sample(path: Path, file_options: dict[str, Any]) -> pd.DataFrame:
    """Return the first rows under the first row that is nearly as full as any."""
    options = {name: file_options.get(name) for name in ("sheet", "encoding", "decimal")}
    table = sources.open_source(path, lambda grid: min(grid.shape) > 1, **options)
    cells = table.cells.head(_SAMPLE_ROWS)
    if not table.is_text:
        return sources.number_rows(sources.Table(cells)).cells.rename(columns=str)
    widths = find_filled_cells(cells.head(MAX_HEADER_ROW)).sum(axis=1).to_numpy()
    header = int((widths >= max(widths.max() - 1, min(widths.max(), 2))).argmax())
    with suppress(ValueError):
        return sources.apply_header(sources.Table(cells, table.separator), header).cells
    return cells.iloc[header + 1 :].set_axis(cells.iloc[header].fillna(""), axis=1)


def recognize_layout(frame: pd.DataFrame) -> Layout:
    """Return the most likely layout of `frame`."""
    frame = frame.loc[:, ~frame.columns.duplicated()]
    subject = _find_column(frame, _SUBJECT)
    origin = _find_column(frame, _ORIGIN)
    destination = _find_column(frame, _DESTINATION)
    bounds = [_find_column(frame, x.pattern) for x in (layouts.START_PATTERN, layouts.STOP_PATTERN)]
    if origin and destination and all(bounds):
        columns = {"subject": subject, "start": bounds[0], "stop": bounds[1]}
        columns |= {"from_state": origin, "to_state": destination}
        layout = _create_layout("episodes", columns)
        if status := _find_column(frame, "status"):
            layout.options["status"] = status
        return layout
    if origin and destination and (subject is None or not frame[subject].is_unique):
        interval = _find_column(frame, "interval|gap|duration")
        return Layout("counts", {"interval": interval} if interval else {})
    if subject is None and _is_matrix(frame):
        is_withdrawn = any(normalize_name(name) in WITHDRAWN_WORDS for name in frame)
        return Layout("rating_matrix" if is_withdrawn else "counts")
    subject = subject or next((x for x in frame if not x.startswith("Unnamed")), None)
    if subject is not None and frame[subject].is_unique:
        others = frame.drop(columns=subject)
        if wide_layout := _recognize_waves(others, subject) or _recognize_events(others, subject):
            return wide_layout
    return _recognize_visits(frame.drop(columns=[subject] if subject else []), subject)


def infer_unit(frame: pd.DataFrame, layout: Layout) -> str | None:
    """Return the unit that the time column's name states, or years for dates and ages."""
    options = layout.options
    names = [options.get(key) for key in ("time", "date", "stop", "interval", "end")]
    names += [*options.get("times", {}).values()]
    names += [x[0] if isinstance(x, list) else x for x in options.get("events", {}).values()]
    for name in [name for name in names if isinstance(name, str)]:
        words = [word.removesuffix("s") for word in re.findall("[a-z]+", _normalize(name))]
        if units := [word for word in words if word in DAYS_PER_UNIT]:
            return units[0]
        if "age" in words or not has_numbers(frame[name]):
            return "year"
    return None


def _normalize(name: str) -> str:
    return normalize_name(re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", " ", name))


def _find_column(frame: pd.DataFrame, *patterns: str) -> str | None:
    """Return the first column that matches the first pattern that any matches."""
    matches = (x for pattern in patterns for x in frame if re.fullmatch(pattern, _normalize(x)))
    return next(matches, None)


def _create_layout(reader: str, columns: dict[str, str | None]) -> Layout:
    options = {key: name for key, name in columns.items() if name is not None}
    return Layout(reader, options, {key: "COLUMN" for key in columns if key not in options})


def _list_values(column: pd.Series) -> list[str]:
    text = column.dropna().astype("str").str.removesuffix(".0")
    return text[~text.isin(MISSING_WORDS)].unique().tolist()


def _is_matrix(frame: pd.DataFrame) -> bool:
    """Return whether the rows' labels are column names, or the cells a square of numbers."""
    names = set(map(normalize_name, frame.columns))
    for labels in (frame.iloc[:, 0], frame.iloc[:, -1]):
        if labels.is_unique and labels.map(normalize_name).isin(names).mean() >= 0.5:
            return True
    is_numeric = is_numeric_text(pd.Series(frame.to_numpy().ravel()).astype("str")).all()
    return bool(is_numeric and len(frame) <= frame.shape[1] <= len(frame) + 2)


def _recognize_waves(frame: pd.DataFrame, subject: str) -> Layout | None:
    groups: dict[str, dict[int, str]] = {}
    for name in frame:
        if match := re.fullmatch(r"(\D*)(\d+)(\D*)", name):
            groups.setdefault(_normalize(f"{match[1]} {match[3]}"), {})[int(match[2])] = name
    groups = {stem: dict(sorted(x.items())) for stem, x in groups.items() if len(x) > 1}
    level_counts = {
        stem: len(_list_values(pd.concat([frame[name] for name in columns.values()])))
        for stem, columns in groups.items()
    }
    if not groups:
        return None
    named_stems = [stem for stem in groups if re.fullmatch("|".join(_STATE), stem)]
    state_stem = min(named_stems or groups, key=level_counts.__getitem__)
    waves = groups.pop(state_stem)
    groups = {stem: columns for stem, columns in groups.items() if columns.keys() == waves.keys()}
    time_stem = next((x for pattern in _TIME for x in groups if re.fullmatch(pattern, x)), None)
    options: dict[str, Any] = {"subject": subject}
    examples = {}
    if time_stem is not None:
        options["times"] = dict(zip(waves.values(), groups.pop(time_stem).values(), strict=True))
    elif min(waves) > 1900 or state_stem.removesuffix("s") in DAYS_PER_UNIT:
        options["times"] = {name: number for number, name in waves.items()}
        options["unit"] = "year" if min(waves) > 1900 else state_stem.removesuffix("s")
    else:
        examples["times"] = {name: number for number, name in waves.items()}
    if groups:
        options["covariates"] = {stem: list(x.values()) for stem, x in groups.items() if stem}
    return Layout("waves", options, examples)


def _recognize_events(frame: pd.DataFrame, subject: str) -> Layout | None:
    """Pair each 0/1 column of an event with its time; other events' columns are times."""
    flags = [name for name in frame if set(_list_values(frame[name])) == {"0", "1"}]
    times = frame.drop(columns=flags)
    end = _find_column(times, _END, "time|t")
    events: dict[str, Any] = {}
    for name in frame:
        if match := layouts.EVENT_PATTERN.search(normalize_name(name)):
            is_death = DEATH_PATTERN.fullmatch(match[0])
            state = (
                "dead" if is_death else next(x for x in _normalize(name).split() if match[0] in x)
            )
            own_time = next((x for x in times if match[0] in normalize_name(x)), end)
            if name not in flags:
                events.setdefault(state, name)
            elif own_time is not None:
                events[state] = [own_time, name]
    if not events:
        return None
    options = {"subject": subject, "initial_state": "event-free", "events": events}
    if start := _find_column(times, layouts.START_PATTERN.pattern):
        options["start"] = start
    is_paired = any(isinstance(x, list) and x[0] == end for x in events.values())
    return Layout("events", options | ({"end": end} if end and not is_paired else {}))


def _recognize_visits(frame: pd.DataFrame, subject: str | None) -> Layout:
    state = _find_column(frame, *_STATE)
    time = _find_column(frame, *_TIME)
    remaining = [name for name in frame if name not in (state, time)]
    if len(remaining) == 1 and (state is None) != (time is None):
        state = state or remaining[0]
        time = time or remaining[0]
    special = WITHDRAWN_WORDS | DEFAULT_WORDS
    labels = _list_values(frame[state]) if state else []
    is_rating = "rating" in normalize_name(state) or special & set(map(normalize_name, labels))
    if time and is_rating and are_ratings(labels) and not has_numbers(frame[time]):
        layout = _create_layout(
            "rating_histories", {"issuer": subject, "date": time, "rating": state}
        )
        layout.examples["end"] = "2020-12-31"
        if WITHDRAWN_WORDS & set(map(normalize_name, labels)):
            layout.examples["withdrawn"] = "censor"
        return layout
    return _create_layout("visits", {"subject": subject, "time": time, "state": state})
