import numpy as np

from sortsweep.config.schema import Task
from sortsweep.reports.heatmap import heatmap
from sortsweep.tasks.sorting.maps import Maps, axes


def test_sigma_runs_right_mu_runs_up_and_the_line_is_at_lambda():
    mu, sigma = axes(Task())
    good = 1.0 * np.outer(mu > 0, sigma > sigma[19])
    picture = np.asarray(heatmap(Maps(mu, sigma, 1 - good, 1 - good, good), sigma[9], "")).astype(int)
    for left in (64, 456):  # each panel is 280 pixels wide: 7 for an operating point
        corners = picture[np.ix_([90, 290], [left + 20, left + 260])]
        assert (corners[..., 2] > corners[..., 0]).tolist() == [[False, True], [False, False]]  # blue is good
        black = np.flatnonzero(picture[200, left + 5 : left + 275].sum(1) == 0) + 5
        assert set(black // 7) == {9}
