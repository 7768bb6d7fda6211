"""Whole sweeps in a few milliseconds: the real queue, samplers and study, with a formula in place of training."""

import math
import random
from types import SimpleNamespace

from optuna.storages import InMemoryStorage
from support import Heard

from sortsweep.config import schedule
from sortsweep.search.confirmation import Comparison
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.proposers import ListProposer, SearchProposer
from sortsweep.search.study import Study, read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.store.windows import WindowResult
from sortsweep.utils import files


def storage_in_memory():
    """A replacement for `study._open_storage` that keeps each folder's study in memory. SQLite is far slower."""
    storages = {}

    def open_storage(path, create_tables=False):
        if create_tables:
            path.touch()
            storages[path.parent] = InMemoryStorage()
            storages[path.parent].engine = SimpleNamespace(dispose=lambda: None)
        return storages[path.parent]

    return open_storage


def pretend_to_train(recipe):
    """Yield each window's key, iterations and metrics. A training that diverges yields fewer windows than it has.

    As in real training, a result depends only on the seed, the model and the windows as they ran. Early scores say
    little about the final one, and the noise between seeds is as large as the differences between good recipes.
    """
    key = files.digest([recipe.seed, recipe.model.layers])
    history = key
    skill = 0.0
    flops = 0
    for window in schedule.resolve(recipe):
        key = files.digest([key, recipe.preset.window_identity(window)])
        iterations = window.steps // recipe.step_unit
        if window.advance_at:
            iterations = random.Random(history).randint(1, iterations)
        history = files.digest([history, window.dials, window.lr, iterations])
        luck = random.Random(history)
        if luck.random() < 0.015:
            return
        skill += iterations * recipe.model.layers / (1 + math.log(window.lr / 0.01) ** 2)
        flops += 1000 * iterations * recipe.model.layers
        accuracy = 0.3 + 0.4 * skill / (skill + 4) + luck.uniform(0, 0.2)
        scores = {"accuracy": accuracy, "error": 1 - accuracy + luck.uniform(0, 0.1)}
        limit = {"precision_limit": None, "precision_saturated": False}
        yield key, iterations, scores | limit | {"parameters": recipe.model.layers, "flops": flops}


class StandIn:
    """Runs the commands of one sweep. Up to `workers` jobs run at once, and their windows end in a random order."""

    def __init__(self, path, rng, workers):
        self.folder = SweepFolder(path)
        self.rng = rng
        self.workers = workers
        self.study = None
        self.trained_by = {}
        """The job that first trained each window, by the window's key."""

    def tune(self, space):
        """Run, resume or extend the sweep, and return the number of jobs that ran."""
        vars(self.folder)["space"] = space  # Writing the space and loading it again would take longer than the sweep.
        with Study.create(self.folder.path, "sweep", space.sweep.objectives) as self.study:
            jobs_before = len(self.study.jobs)
            self.folder.add_confirmation(list(self.study.trials.values()))
            self._run(SearchProposer(space, self.study), space.sweep)
            return len(self.study.jobs) - jobs_before

    def confirm(self, top, seeds):
        objectives = self.folder.space.sweep.objectives
        trials = read_trials(self.folder.path)
        self.folder.confirmation_folder.mkdir(exist_ok=True)
        with Study.create(self.folder.confirmation_folder, "confirm", objectives) as self.study:
            confirmation = Comparison(self.folder.space, trials, self._run_list, seeds).confirm("sweep", top)
        files.write_json(self.folder.confirmation_file, confirmation)
        return confirmation

    def _run_list(self, proposals, label):
        sweep = self.folder.space.sweep.model_copy(update={"pruning": "none"})
        self._run(ListProposer(proposals, self.study), sweep)
        return [next(job for job in self.study.jobs.values() if job.proposal == proposal) for proposal in proposals]

    def _run(self, proposer, sweep):
        queue = JobQueue(self.study, proposer, sweep, Heard(), lambda job: None)
        running = {}
        while True:
            job = queue.next_job() if len(running) < self.workers else None
            if job is not None:
                running[job] = list(pretend_to_train(job.recipe))
            elif running:
                job = self.rng.choice(list(running))
                self._end_window(queue, job, running[job])
                if job.state != "running":
                    del running[job]
            else:
                return

    def _end_window(self, queue, job, results):
        position = len(job.windows)
        if position == len(results):
            queue.finish(job, "failed", reason="diverged", diverged=True)
            return
        key, iterations, metrics = results[position]
        steps_before = job.windows[-1].steps if job.windows else 0
        # Now and then a window's weights have been deleted, so a job that shares it trains it again.
        reused = self.trained_by.setdefault(key, job) is not job and self.rng.random() < 0.8
        window = WindowResult(
            number=position + 1,
            key=key,
            dials=job.plan[position].dials,
            lr=job.plan[position].lr,
            iterations=iterations,
            steps=steps_before + iterations * job.recipe.step_unit,
            metrics=metrics,
            window=metrics,
            seconds=0,
            step_seconds=0,
            reused=reused,
        )
        queue.window_done(job, window, tests=[metrics])
