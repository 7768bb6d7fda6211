"""The pictures of the sorting task's maps."""

import numpy as np
import pytest
from reports.test_budgets import colliding_labels
from support import tiny

from sortsweep.reports.pictures import bitmap, figure
from sortsweep.sorting.maps import STYLE, axes
from sortsweep.store.picture import Picture

MU, SIGMA = axes(tiny().task)
# The model is perfect in the upper right quarter, and wrong everywhere else.
ACCURACY = 1.0 * np.outer(MU > 0, np.arange(len(SIGMA)) > 19)
MAPS = Picture({"mu": MU, "sigma": SIGMA}, {"accuracy": ACCURACY, "error": 1 - ACCURACY}, has_plain_names=True)


def test_sigma_runs_right_mu_runs_up_and_the_line_is_at_lambda():
    picture = np.asarray(bitmap(MAPS, {"lambda": SIGMA[9]}, "", None, STYLE)).astype(int)

    width = 266
    for left in (68, 468):
        corners = picture[np.ix_([90, 290], [left + 20, left + width - 20])]
        is_blue = corners[..., 2] > corners[..., 0]
        assert is_blue.tolist() == [[False, True], [False, False]]
        middle_row = picture[200, left + 5 : left + width - 5]
        black_pixels = np.flatnonzero(middle_row.sum(axis=1) == 0) + 5
        assert set(black_pixels * len(SIGMA) // width) == {9}


@pytest.mark.parametrize("columns", [1, 2])
def test_no_labels_collide_in_the_reports_figure(columns):
    drawn = figure([("best", MAPS, {"lambda": 0.01})] * columns, None, STYLE)
    assert colliding_labels(drawn) == []
