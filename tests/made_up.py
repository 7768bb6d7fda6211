"""Made-up jobs and stored sweeps of tasks with named dials, for the tests of what shows results. Nothing trains."""

import random
import re

import numpy as np

from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.search import baselines
from sortsweep.search.intervals import paired_difference
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Proposal
from sortsweep.store.picture import Picture
from sortsweep.store.windows import FolderStore, WindowRecord, WindowResult
from sortsweep.tracking.view import WORKFLOW
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder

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
    return load_recipe(dial_file(dials, **sections))[0]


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
    job.keys = [files.digest([recipe.to_dict(), loss, position]) for position in range(len(job.plan) + 1)]
    steps = 0
    for position, key in enumerate(job.keys):
        window_loss = loss * 2 ** (len(job.plan) - position)
        target = scores_at(window_loss, metrics)
        own = scores_at(window_loss / 2, metrics)
        if position > 0:
            planned = job.plan[position - 1]
            steps += planned.steps
            costs = {"parameters": 100, "flops": steps * 1000 * (3 + abs(number) % 4)}
            fields = (planned.dials, planned.lr, planned.steps, steps, target | costs, own, 1.0, 1.0, False)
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


def stored_space(root, name, space):
    """Store a sweep's space in the runs folder `root`. Returns the sweep's folder and the runs folder."""
    runs = RunsFolder.at(root)
    runs.create()
    folder = SweepFolder(runs.sweeps / name)
    folder.path.mkdir(parents=True)
    folder.adopt(space)
    return folder, runs


# A sweep with the scores that a test gives


def made_up_windows(recipe, scores, flops=1000):
    """The windows of a training that has `scores` on the target, and half of each on the window's own data."""
    windows = []
    steps = 0
    for number, planned in enumerate(schedule.resolve(recipe), start=1):
        steps += planned.steps
        windows.append(
            WindowResult(
                number=number,
                key=f"{number:032x}",
                dials=planned.dials,
                lr=planned.lr,
                iterations=planned.steps,
                steps=steps,
                metrics=scores | {"parameters": 7, "flops": flops * number},
                window={name: score / 2 for name, score in scores.items()},
                seconds=1.0,
                step_seconds=0.5,
                reused=False,
            )
        )
    return windows


def two_dial_file(folder):
    """A recipe with the dials `digits` and `noise`, as a mapping. Its code is never run."""
    source = folder / "addition.py"
    source.write_text("def task(): ...\ndef model(): ...\n")
    dials = {"digits": {"easy": 1, "target": 6}, "noise": {"easy": 0.0, "target": 0.25}}
    return {
        "task": {"factory": f"{source}:task", "dials": dials},
        "model": {"factory": f"{source}:model"},
        "curriculum": {"windows": 2, "total_steps": 30},
    }


def made_up_sweep(runs, name, objective, trial_scores):
    """Store a sweep with one trial for each mapping of scores. None diverges, and "waiting" has not begun."""
    overrides = {"sweep.name": name, "sweep.objective": objective, "training.lr": {"min": 0.001, "max": 0.1}}
    runs.mkdir(parents=True, exist_ok=True)
    space = load_space(two_dial_file(runs), overrides)
    folder, _ = stored_space(runs, name, space)
    with Study.create(folder.path, name, space.sweep.objectives) as study:
        for number, scores in enumerate(trial_scores, start=1):
            params = {"training.lr": number / 100}
            job = study.add(Proposal(space.recipe_at(params), params), space.ranges)
            if scores is None:
                study.finish(job, "failed", reason="=NaN in window 1", diverged=True)
            elif scores != "waiting":
                for window in made_up_windows(job.recipe, scores, flops=1000 * number):
                    study.add_window(job, window)
                study.finish(job, "complete")


# A sweep with several budgets, pictures and a confirmation

LOSSES = [0.9, 0.6, 0.5, 1.2, 0.3, 0.45, 0.8, 0.2, 0.25, 0.7, 0.1, 0.22]
"""Each trial's loss. Its accuracy is 1 / (1 + loss)."""
STEPS = [300, 300, 300, 600, 600, 300, 300, 900, 600, 900, 900, 900]
"""Each trial's total steps."""


def new_sweep(root, name="budgets"):
    """Store the sweep's space. Returns its folder and the runs folder."""
    file = dial_file(
        DIGITS,
        sweep={"objective": "accuracy", "trials": len(LOSSES)},
        training={"lr": {"min": 1e-3, "max": 1e-2, "log": True}, "batch_size": {"values": [32, 64]}},
        curriculum={"windows": {"min": 3, "max": 5}, "total_steps": {"values": [300, 600, 900]}},
    )
    return stored_space(root, name, load_space(file))


def add_trial(study, folder, runs, windows_done=None):
    """Add the next trial to the study, and return its job. With `windows_done`, it is left running."""
    number = len(study.trials)
    params = folder.space.draw(random.Random(number)) | {"curriculum.total_steps": STEPS[number]}
    recipe = folder.space.recipe_at(params)
    made_up = finished_job(number, recipe, LOSSES[number], ["accuracy"], FolderStore(runs.windows), params=params)
    return _store(study, made_up, folder.space.ranges, windows_done)


def budget_sweep(root, name="budgets"):
    """The sweep with all its trials complete."""
    folder, runs = new_sweep(root, name)
    with Study.create(folder.path, name, folder.space.sweep.objectives) as study:
        for _ in LOSSES:
            add_trial(study, folder, runs)
        folder.write_best(list(study.trials.values()))
    return folder, runs


def confirm(folder, runs, losses, control_losses):
    """Store a confirmation. `losses` has each leader's loss on each fresh seed, by number, the winner first."""
    trials = folder.trials()
    winner = trials[next(iter(losses))]
    curriculum = winner.recipe_as_run.curriculum.model_copy(update={"control": True})
    arms = {trials[number].name: (trials[number].recipe_as_run, losses[number]) for number in losses}
    arms["control"] = (winner.recipe_as_run.model_copy(update={"curriculum": curriculum}), control_losses)
    candidates = []
    folder.confirmation_folder.mkdir()
    with Study.create(folder.confirmation_folder, "confirm", ["accuracy"]) as study:
        for name, (recipe, arm_losses) in arms.items():
            jobs = []
            for seed, loss in enumerate(arm_losses, start=1):
                label = baselines.seed_label(name, seed)
                # The recipe keeps its seed, so that the report finds a training to picture beside the winner's.
                made_up = finished_job(0, recipe, loss, ["accuracy"], FolderStore(runs.windows), label=label)
                jobs.append(_store(study, made_up, {}))
                jobs[-1].tests = [jobs[-1].metrics]
            candidates.append(baselines.summarise(name, jobs) | {"difference": None, "recipe": recipe.to_dict()})
    for candidate in candidates[1:]:
        paired = candidates[0]["scores"][: len(candidate["scores"])]
        candidate["difference"] = paired_difference(paired, candidate["scores"], largest=1)
    confirmation = {
        "sweep": folder.name,
        "objective": "accuracy",
        "winner": winner.number,
        "trials": list(losses),
        "chosen_among": [trial.number for trial in trials],
        "seeds": list(range(1, len(losses[winner.number]) + 1)),
        "candidates": candidates,
        "control_search": [],
        "verdicts": [f"The winner is {winner.name}."],
    }
    files.write_json(folder.confirmation_file, confirmation)
    folder.write_best(folder.trials())


def _store(study, made_up, ranges, windows_done=None):
    job = study.add(made_up.proposal, ranges)
    study.set_keys(job, made_up.keys)
    for window in made_up.windows[:windows_done]:
        study.add_window(job, window)
    if windows_done is None:
        study.finish(job, "complete")
    return job
