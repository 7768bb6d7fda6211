"""Scores are printed with the digits that tell them apart."""

import pytest

from sortsweep.config.objective import Objective


@pytest.mark.parametrize(
    ("score", "text"),
    [(-75999.997, "-75999.997"), (-75997.612, "-75997.612"), (0.25, "0.2500"), (1.234e-7, "1.23e-07")],
)
def test_a_score_keeps_its_digits(score, text):
    assert Objective("min:loss").describe({"loss": score}) == f"loss {text}"
