"""Time units."""

DAYS_PER_UNIT = {
    "day": 1.0,
    "week": 7.0,
    "month": 365.25 / 12,
    "quarter": 365.25 / 4,
    "year": 365.25,
}


def normalize_unit(unit: str) -> str:
    """Return the standard spelling of a known unit ("Years" is "year"); keep any other label."""
    if not isinstance(unit, str) or not unit.strip():
        raise ValueError(f"The unit must be a word such as 'week' or 'year', not {unit!r}.")
    word = unit.strip().lower().removesuffix("s")
    return word if word in DAYS_PER_UNIT else unit.strip()


def get_unit_ratio(unit: str, to: str) -> float:
    """Return the length of one `unit`, measured in `to`.

    >>> get_unit_ratio("year", "month")
    12.0
    """
    unit, to = normalize_unit(unit), normalize_unit(to)
    if unit == to:
        return 1.0
    for word in (unit, to):
        if word not in DAYS_PER_UNIT:
            raise ValueError(
                f"Cannot convert {unit!r} to {to!r}: {word!r} is only a label. "
                f"Use one of {', '.join(DAYS_PER_UNIT)} as the unit."
            )
    return DAYS_PER_UNIT[unit] / DAYS_PER_UNIT[to]
