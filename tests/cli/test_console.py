import pytest

from bayes_ctmc.cli.console import format_flag
from bayes_ctmc.core.errors import Option


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("date_format"), "--date-format"),
        (Option("date_format", "%d %b"), "--date-format '%d %b'"),
        (Option("states", ["a", 1]), "--states a,1"),
        (Option("overwrite", True), "--overwrite"),
        (Option("age", False), "--no-age"),
        (Option("effect_prior", 1), "effect_prior=1"),
    ],
)
def test_format_flag(option, expected):
    assert format_flag(option, ["date_format", "states", "overwrite", "no_age"]) == expected
