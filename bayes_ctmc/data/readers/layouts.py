"""Advice on the reader that suits a table, from its column names."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from ...core.text import normalize_name

START_PATTERN = re.compile(r"(?:t|time|date)? ?(?:start|entry|begin)(?: time| date)?|t0")
STOP_PATTERN = re.compile(r"(?:t|time|date)? ?(?:stop|exit|end)(?: time| date)?|t1")
STATE_PATTERN = re.compile(r"(?:state )?(?:from|to)(?: state)?|s[01]")
EVENT_PATTERN = re.compile(r"death|died|dead|relapse|recur|progress|onset|event")
ONE_ROW_ADVICE = (
    " If a row holds a whole subject, use read_waves for one column a wave, or read_events for "
    "event times. For start/stop rows, use read_episodes."
)


def suggest_reader(column_names: Iterable[Hashable], default: str = "") -> str:
    """Return a sentence that names the reader for these columns, or else `default`."""
    names = [normalize_name(name).replace(".", " ") for name in column_names]

    def count_matches(pattern: re.Pattern) -> int:
        return sum(bool(pattern.fullmatch(name)) for name in names)

    stems = Counter(re.sub(r"\d+", "#", name) for name in names if not name.startswith("unnamed"))
    wave_count = max((count for stem, count in stems.items() if "#" in stem), default=0)
    has_bounds = count_matches(START_PATTERN) and count_matches(STOP_PATTERN)
    if has_bounds and count_matches(STATE_PATTERN) and wave_count < 3:
        return " If each row is an episode with a start and a stop, use read_episodes."
    if wave_count > 1:
        return " If each wave has its own column, use read_waves."
    if any(map(EVENT_PATTERN.search, names)):
        return " If each row is a subject with its event times, use read_events."
    return default
