"""What the search methods of `benchmarks.search` have in common, and sortsweep's own methods.

A method takes a `Search` and returns its `History`. Each runs one job at a time, so that a run repeats exactly. All
methods keep their windows in the same folder to save time, but each is charged as if it were alone.
"""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.listener import Listener
from sortsweep.loop import Diverged
from sortsweep.search import ranking
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.study import Study
from sortsweep.store.windows import FolderStore
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.runtime import choose_runtime

SHARES = {"a quarter": 0.25, "half": 0.5, "all": 1.0}
"""The shares of the budget after which a method's answer is judged."""

History = list[tuple[float, Recipe]]
"""The recipes that a method would have returned, each with the FLOPs that it had spent by then."""


@dataclass(frozen=True)
class Search:
    """One search to be run. The space holds the seed of the sampler, and that of the trainings."""

    space: Space
    budget: float
    """The FLOPs that the search may spend."""
    folder: Path

    @property
    def objective(self) -> Objective:
        return self.space.sweep.main_objective


def curriculum_run(recipe: Recipe, folder: Path) -> CurriculumRun:
    return CurriculumRun(recipe, choose_runtime(recipe, "cpu"), FolderStore(folder / "windows"))


def sortsweep_search(search: Search, sampler: str) -> History:
    """Run a sweep in this process, without Ray or MLflow. A window that several jobs share is charged once."""
    # With this many trials, the budget is what ends the sweep.
    sweep = search.space.sweep.model_copy(update={"trials": search.space.trials * 10, "sampler": sampler})
    space = replace(search.space, sweep=sweep)
    history: History = []
    flops_by_window: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch, Study.create(Path(scratch), "search", sweep.objectives) as study:
        queue = JobQueue(study, SearchProposer(space, study), sweep, Listener(), on_change=lambda job: None)
        for job in iter(queue.next_job, None):
            try:
                flops_before = 0
                for window in curriculum_run(job.recipe, search.folder).each_window(need_model=False):
                    flops_by_window[window.key] = window.metrics["flops"] - flops_before
                    flops_before = window.metrics["flops"]
                    if sum(flops_by_window.values()) > search.budget:
                        return history
                    queue.window_done(job, window, tests=[])
                    if job.state != "running":
                        break
            except Diverged:
                queue.finish(job, "failed", diverged=True)
            best = ranking.best_trial(study.trials.values(), sweep.objectives)
            if best:
                history.append((sum(flops_by_window.values()), best.recipe))
    return history
