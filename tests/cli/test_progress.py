"""The live display of a sweep's running jobs."""

import sys

from support import TINY, Heard

from sortsweep.config.loading import load_space
from sortsweep.reports import tables
from sortsweep.runner.progress import SweepProgress
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.study import Study
from sortsweep.store.windows import WindowResult


class RowListener(Heard):
    """Keeps the latest rows of running jobs."""

    def __init__(self):
        super().__init__()
        self.rows = None

    def running(self, trials):
        self.rows = trials


def show_half_finished_job(folder, windows):
    """Return the rows that are shown for the job, and the number of profiler events that one update takes."""
    space = load_space(TINY, {"curriculum": {"windows": windows, "total_iterations": 2000}})
    listener = RowListener()
    events = []
    with Study.create(folder, "a", ["accuracy"]) as study:
        queue = JobQueue(study, SearchProposer(space, study), space.sweep, listener, lambda job: None)
        job = queue.next_job()
        progress = SweepProgress(queue, "a", listener)
        job.windows = [WindowResult(1, "", {"lambda": 1}, 1, 1, 1, {"accuracy": 0.5}, {}, 0, 0, False)] * (windows // 2)
        progress.show({0: 1})  # The first update fills caches, so only the second is counted.
        sys.setprofile(lambda *event: events.append(event))
        progress.show({0: 2})
        sys.setprofile(None)
    return listener.rows, len(events)


def test_the_display_shows_running_jobs_at_a_cost_that_does_not_grow_with_their_windows(tmp_path):
    rows, cost_of_few = show_half_finished_job(tmp_path / "a", windows=3)
    _, cost_of_many = show_half_finished_job(tmp_path / "b", windows=1000)
    released_fields = {"name": "trial 0", "window": 2, "windows": 3, "accuracy": 0.5}
    assert rows == [released_fields | {"dials": {"lambda": 0.01}, "metric": "accuracy", "score": 0.5}]
    first_row = [next(iter(column.cells)) for column in tables.running(rows).columns]
    assert first_row == ["trial 0", "2/3", "0.01", "0.5000"]
    assert cost_of_few == cost_of_many
