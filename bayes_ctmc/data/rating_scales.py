"""The rating scales of S&P, Fitch and Moody's."""

import re
from collections.abc import Hashable, Sequence

from ..core.text import normalize_name

WITHDRAWN_WORDS = {"nr", "n.r.", "n/r", "wr", "wd", "not rated", "withdrawn", "withdrawals"}
DEFAULT_WORDS = {"d", "sd", "rd", "def", "default", "defaulted"}
GRADES = ("aaa", "aa", "a", "bbb", "bb", "b", "ccc", "cc", "c")
MOODYS_GRADES = {"baa": "bbb", "ba": "bb", "caa": "ccc", "ca": "cc"}
NOTCHES = {"+": -1, "1": -1, "-": 1, "\u2212": 1, "\u2013": 1, "3": 1}


def get_grade_rank(label: Hashable) -> tuple[int, int] | None:
    """Return a rating's (grade, notch), which sorts best first; None if it is on no scale."""
    match = re.fullmatch(
        r"([abc]{1,3}) ?([-+123\u2212\u2013]?)(?:[-/]c{1,2}a?)?", normalize_name(label)
    )
    grade = MOODYS_GRADES.get(match[1], match[1]) if match else None
    return (GRADES.index(grade), NOTCHES.get(match[2], 0)) if match and grade in GRADES else None


def are_ratings(labels: Sequence[Hashable]) -> bool:
    """Return whether `labels` are an agency's grades, plus any default and withdrawn states."""
    grades = [
        label for label in labels if normalize_name(label) not in DEFAULT_WORDS | WITHDRAWN_WORDS
    ]
    return all(map(get_grade_rank, grades)) and any(
        len(normalize_name(label)) > 2 for label in grades
    )


def sort_ratings(labels: Sequence[Hashable]) -> list[Hashable]:
    """Drop withdrawn ratings and, if the rest are an agency's, sort them from best to default."""
    rated = [label for label in labels if normalize_name(label) not in WITHDRAWN_WORDS]
    if not are_ratings(rated):
        return rated
    return sorted(rated, key=lambda label: get_grade_rank(label) or (len(GRADES), 0))
