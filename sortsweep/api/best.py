"""`best`: a sweep's winner as a recipe."""

from sortsweep import files
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.results import BestResult
from sortsweep.search import selection
from sortsweep.search.folder import SweepFolder
from sortsweep.search.trial import Trial


def best(
    sweep: StrPath,
    output: StrPath | None = None,
    *,
    trial: int | None = None,
    max_flops: float | None = None,
    min_accuracy: float | None = None,
    runs: StrPath = DEFAULT_RUNS,
) -> BestResult:
    """The best finished trial as a recipe with explicit lists, also written to `output`."""
    folder = SweepFolder.find(RunsFolder.at(runs), sweep)
    trials = folder.trials()
    winner, confirmed = folder.winner(trials)
    limited = max_flops is not None or min_accuracy is not None
    if trial is not None and limited:
        raise BadInput("--trial already says which trial; leave out --max-flops and --min-accuracy")
    if trial is not None:
        chosen = _by_number(trials, trial)
    elif winner is None:
        raise SortsweepError(f"no trial of {folder.name!r} has finished yet. See `sortsweep status {folder.name}`")
    else:
        chosen = _within(folder, trials, max_flops, min_accuracy) if limited else winner
    text, summary = folder.recipe_text(chosen), chosen.summary()
    if output is not None:
        files.write(files.output_path(output), text)
    return {
        "trial": chosen.number,
        "confirmed": confirmed and chosen is winner,
        "metrics": summary["metrics"],
        "unfinished": summary["unfinished"],
        "seeds": summary["seeds"],
        "fresh": summary["fresh"],
        "recipe": chosen.schedule.to_dict(),
        "yaml": text,
        "file": None if output is None else str(output),
    }


def _by_number(trials: list[Trial], number: int) -> Trial:
    found = next((trial for trial in trials if trial.number == number), None)
    if found is None:
        raise BadInput(f"--trial: there is no trial {number} among the sweep's {len(trials)}")
    return found


def _within(folder: SweepFolder, trials: list[Trial], max_flops: float | None, min_accuracy: float | None) -> Trial:
    if (found := selection.pick(trials, folder.space.sweep.objectives, max_flops, min_accuracy)) is None:
        front = selection.front(trials, ["accuracy", "flops"])
        offers = ", ".join(f"{t.believed['accuracy']:.4f} at {t.believed['flops']:.3g} FLOPs" for t in front)
        raise BadInput(f"no finished trial is within these limits. The front has {offers}")
    return found
