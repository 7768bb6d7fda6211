"""Sweeps with made-up scores, stored as `tune` stores them, for a task with two named dials."""

from sortsweep.config import schedule
from sortsweep.config.loading import load_space
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Proposal
from sortsweep.store.windows import WindowResult
from sortsweep.utils.folders import RunsFolder


def made_up_windows(recipe, scores, flops=1000):
    """The windows of a training that has `scores` on the target, and half of each on the window's own data."""
    windows = []
    steps = 0
    for number, planned in enumerate(schedule.resolve(recipe), start=1):
        steps += planned.iterations
        windows.append(
            WindowResult(
                number=number,
                key=f"{number:032x}",
                dials=planned.dials,
                lr=planned.lr,
                iterations=planned.iterations,
                steps=steps,
                metrics=scores | {"parameters": 7, "flops": flops * number},
                window={name: score / 2 for name, score in scores.items()},
                seconds=1.0,
                step_seconds=0.5,
                reused=False,
            )
        )
    return windows


def dial_recipe(folder):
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
    runs_folder = RunsFolder.at(runs)
    runs_folder.create()
    overrides = {"sweep.name": name, "sweep.objective": objective, "training.lr": {"min": 0.001, "max": 0.1}}
    space = load_space(dial_recipe(runs), overrides)
    folder = SweepFolder(runs_folder.sweeps / name)
    folder.path.mkdir(parents=True)
    folder.adopt(space)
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
