"""A stored sweep with branches, several budgets and a confirmation. Its scores are made up, and nothing trains."""

import random

from made_up import DIGITS, dial_file, finished_job

from sortsweep.config import schedule
from sortsweep.config.loading import load_space
from sortsweep.search import baselines
from sortsweep.search.intervals import paired_difference
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.store.windows import FolderStore
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder

LOSSES = [0.9, 0.6, 0.5, 1.2, 0.3, 0.45, 0.8, 0.2, 0.25, 0.7, 0.1, 0.22]
"""Each trial's loss. Its accuracy is 1 / (1 + loss)."""
PARENTS = {1: 0, 2: 1, 4: 2, 5: 2, 7: 4, 8: 4, 10: 7, 11: 7}
"""The trial from which each branch forks. The other trials are points of the space."""
STEPS = [300, 300, 300, 600, 450, 300, 300, 900, 600, 900, 900, 750]
"""Each trial's total steps. The space's budgets are 300, 600 and 900."""


def new_sweep(root, name="branches"):
    """Store the sweep's space. Returns its folder and the runs folder."""
    runs = RunsFolder.at(root)
    runs.create()
    space = load_space(
        dial_file(
            DIGITS,
            sweep={"objective": "accuracy", "sampler": "branch", "trials": len(LOSSES)},
            training={"lr": {"min": 1e-3, "max": 1e-2, "log": True}, "batch_size": {"values": [32, 64]}},
            curriculum={"windows": {"min": 3, "max": 5}, "total_steps": {"values": [300, 600, 900]}},
        )
    )
    folder = SweepFolder(runs.sweeps / name)
    folder.path.mkdir(parents=True)
    folder.adopt(space)
    return folder, runs


def add_trial(study, folder, runs, windows_done=None):
    """Add the next trial to the study, and return its job. With `windows_done`, it is left running."""
    number = len(study.trials)
    rng = random.Random(number)
    if number in PARENTS:
        recipe, proposal = _branch(study.trials[PARENTS[number]], STEPS[number], rng)
    else:
        params = folder.space.draw(rng) | {"curriculum.total_steps": STEPS[number]}
        recipe = folder.space.recipe_at(params)
        proposal = {"params": params}
    made_up = finished_job(number, recipe, LOSSES[number], ["accuracy"], FolderStore(runs.windows), **proposal)
    return _store(study, made_up, folder.space.ranges, windows_done)


def branching_sweep(root, name="branches"):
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


def _branch(parent, total_steps, rng):
    """A recipe that keeps the parent's first windows, and the other fields of its proposal."""
    plan = parent.first_job.plan
    kept = rng.randrange(1, len(plan) - 1)
    steps = [window.iterations for window in plan[:kept]]
    steps += schedule.apportion(total_steps - sum(steps), [rng.uniform(1, 3) for _ in plan[kept:]])
    lrs = [window.lr for window in plan[:kept]] + [window.lr * rng.uniform(0.6, 1.6) for window in plan[kept:]]
    recipe = schedule.with_windows(parent.recipe, [window.dials for window in plan], steps, lrs)
    params = {
        "training.batch_size": recipe.training.batch_size,
        "curriculum.dials.digits": recipe.curriculum.dials["digits"],
        "curriculum.steps": steps,
        "curriculum.lrs": lrs,
    }
    return recipe, {"params": params, "branch": {"trial": parent.number, "windows": kept, "moves": {}}}


def _store(study, made_up, ranges, windows_done=None):
    job = study.add(made_up.proposal, ranges)
    study.set_keys(job, made_up.keys)
    for window in made_up.windows[:windows_done]:
        study.add_window(job, window)
    if windows_done is None:
        study.finish(job, "complete")
    return job
