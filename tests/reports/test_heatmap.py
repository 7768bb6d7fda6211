"""The bitmap of a window's maps."""

import numpy as np

from sortsweep.config.schema import Task
from sortsweep.sorting.maps import axes


def test_sigma_runs_right_mu_runs_up_and_the_line_is_at_lambda():
    mu, sigma = axes(Task())
    # The model is perfect in the upper right quarter, and wrong everywhere else.
    accuracy = 1.0 * np.outer(mu > 0, sigma > sigma[19])
    error = 1 - accuracy
    picture = np.asarray(heatmap(Maps(mu, sigma, error, error, accuracy), {"lambda": sigma[9]}, title="")).astype(int)

    # Each panel is 280 pixels wide, which is 7 pixels for each value of sigma.
    for left in (64, 456):
        corners = picture[np.ix_([90, 290], [left + 20, left + 260])]
        is_blue = corners[..., 2] > corners[..., 0]
        assert is_blue.tolist() == [[False, True], [False, False]]
        middle_row = picture[200, left + 5 : left + 275]
        black_pixels = np.flatnonzero(middle_row.sum(axis=1) == 0) + 5
        assert set(black_pixels // 7) == {9}
