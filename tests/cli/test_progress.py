import sys

from support import TINY, Heard

from sortsweep.cli import tables
from sortsweep.config.loading import load_space
from sortsweep.runner.progress import SweepProgress
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.study import Study
from sortsweep.store.windows import WindowResult


def look(folder, windows):
    """The rows of a trial that is halfway, and the calls that a look at it takes."""
    space, heard, calls = load_space(TINY, {"curriculum": {"windows": windows, "total_iterations": 2000}}), Heard(), []
    heard.running = lambda rows: setattr(heard, "rows", rows)
    with Study.create(folder, "a", ["accuracy"]) as study:
        queue = JobQueue(study, SearchProposer(space, study), space.sweep, heard, lambda trial: None)
        trial, progress = queue.next_job(), SweepProgress(queue, "a", heard)
        trial.windows = [WindowResult(1, "", 1, 1, 1, 1, {"accuracy": 0.5}, {}, 0, 0, False)] * (windows // 2)
        progress.show({0: 1})
        sys.setprofile(lambda *event: calls.append(event))
        progress.show({0: 2})
        sys.setprofile(None)
    return heard.rows, len(calls)


def test_the_display_shows_running_trials_at_a_cost_that_ignores_their_windows(tmp_path):
    (rows, few), (_, many) = look(tmp_path / "a", 3), look(tmp_path / "b", 1000)
    assert rows == [{"name": "trial 0", "window": 2, "windows": 3, "lambda": 0.01, "accuracy": 0.5}]
    assert [next(iter(column.cells)) for column in tables.running(rows).columns] == ["trial 0", "2/3", "0.01", "0.5000"]
    assert few == many
