"""Made-up results of tasks with named dials, for the tests of what shows results. Nothing here trains."""

import re

import numpy as np

from sortsweep.config.schema import Recipe
from sortsweep.search.trial import Job, Proposal
from sortsweep.store.picture import Picture
from sortsweep.store.windows import WindowRecord, WindowResult
from sortsweep.tracking.view import WORKFLOW
from sortsweep.utils.files import digest

DIGITS = {"digits": {"easy": 1, "target": 6}}
NOISE = {"noise": {"easy": 1.0, "target": 0.001, "log": True}}


def dial_file(dials, **sections):
    return {
        "task": {"factory": "task.py:Task", "source": "class Task: ...\n", "dials": dials},
        "model": {"factory": "task.py:build", "source": "def build(): ...\n"},
        "curriculum": {"windows": 3, "total_steps": 300},
        **sections,
    }


def dial_recipe(dials=DIGITS, **sections):
    return Recipe.model_validate(dial_file(dials, **sections))


def scores_at(loss, metrics):
    """The loss, and each of `metrics` as a score from 0 to 1 that falls as the loss rises."""
    return {"loss": loss} | dict.fromkeys(metrics, 1 / (1 + loss))


def dial_scores(recipe, loss, metrics=()):
    """Scores whose loss rises from a tenth of `loss` at the easy ends to `loss` at the targets."""
    axes = {dial.name: np.array(dial.points(9)) for dial in recipe.task.all_dials()[:2]}
    hardness = np.mean(np.meshgrid(*(np.linspace(0, 1, len(values)) for values in axes.values()), indexing="ij"), 0)
    return Picture(axes, scores_at(loss * 10 ** (hardness - 1), metrics))


def finished_job(number, recipe, loss, metrics=(), store=None, **proposal):
    """A complete job whose loss halves in each window and ends at `loss`. Its records go to `store`."""
    job = Job(number, Proposal(recipe, **proposal), "complete")
    job.keys = [digest([recipe.to_dict(), loss, position]) for position in range(len(job.plan) + 1)]
    steps = 0
    for position, key in enumerate(job.keys):
        window_loss = loss * 2 ** (len(job.plan) - position)
        target = scores_at(window_loss, metrics)
        own = scores_at(window_loss / 2, metrics)
        if position > 0:
            planned = job.plan[position - 1]
            steps += planned.iterations
            costs = {"parameters": 100, "flops": steps * 1000 * (3 + abs(number) % 4)}
            fields = (planned.dials, planned.lr, planned.iterations, steps, target | costs, own, 1.0, 1.0, False)
            job.windows.append(WindowResult(position, key, *fields))
        if store is not None:
            maps = dial_scores(recipe, window_loss, metrics)
            curve = {"loss_steps": np.array([1]), "losses": np.array([window_loss])}
            WindowRecord(target, own, 100, 1000, 1.0, maps, **curve).write(store, key)
    return job


def with_addresses(description):
    """A description with the longest addresses that a tracking server gives, in place of its placeholders."""
    address = "#/experiments/123456789012345678/runs/" + "f" * 32
    return re.sub(r"<<\w+(.*?)>>", rf"{address}\1?{WORKFLOW}", description)


def diverged(job, after_windows):
    job.state = "failed"
    job.diverged = True
    job.reason = "diverged"
    job.windows = job.windows[:after_windows]
    return job
