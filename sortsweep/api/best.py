"""`best`: a sweep's winner as a recipe."""

import json
from contextlib import suppress

from sortsweep.config.ranges import looks_like_range
from sortsweep.config.yaml_io import parse_yaml, read_text
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.results import BestResult
from sortsweep.search import ranking
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.formatting import format_command
from sortsweep.utils.outputs import Output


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
    target = None if output is None else _output(output)
    trials = folder.trials()
    winner = folder.winner(trials)
    limited = max_flops is not None or min_accuracy is not None
    if trial is not None and limited:
        raise BadInput("--trial already says which trial; leave out --max-flops and --min-accuracy")
    if trial is not None:
        chosen = _by_number(trials, trial)
    elif winner is None:
        see = format_command("status", folder.name, runs=runs)
        raise SortsweepError(f"no trial of {folder.name!r} has finished yet. See `{see}`")
    else:
        chosen = _within(folder, trials, max_flops, min_accuracy) if limited else winner
    text, summary = folder.recipe_text(chosen), chosen.summary()
    if target is not None:
        target.write(json.dumps(chosen.schedule.to_dict(), indent=1) if target.ending == ".json" else text)
    return {
        "trial": chosen.number,
        "confirmed": chosen is winner and bool(chosen.fresh),
        "metrics": summary["metrics"],
        "unfinished": summary["unfinished"],
        "seeds": summary["seeds"],
        "fresh": summary["fresh"],
        "recipe": chosen.schedule.to_dict(),
        "yaml": text,
        "file": None if output is None else str(output),
    }


def _output(output: StrPath) -> Output:
    """A recipe may replace a recipe, but no search space."""
    target = Output.at(output, (".yaml", ".yml", ".json"), any_name=True)
    data = None
    with suppress(BadInput):
        data = parse_yaml(read_text(target.path), "").data if target.path.is_file() and not target.is_stream else None
    if isinstance(data, dict) and ("sweep" in data or _has_range(data)):
        raise BadInput(f"cannot write {output}: it is a search space. Choose another name, such as best.yaml")
    return target


def _has_range(value: object) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return looks_like_range(value) or any(map(_has_range, children))


def _by_number(trials: list[Trial], number: int) -> Trial:
    found = next((trial for trial in trials if trial.number == number), None)
    if found is None:
        raise BadInput(f"--trial: there is no trial {number} among the sweep's {len(trials)}")
    return found


def _within(folder: SweepFolder, trials: list[Trial], max_flops: float | None, min_accuracy: float | None) -> Trial:
    if (found := ranking.best_trial(trials, folder.space.sweep.objectives, max_flops, min_accuracy)) is None:
        front = ranking.pareto_front(trials, ["accuracy", "flops"])
        offers = ", ".join(
            f"{t.ranking_metrics['accuracy']:.4f} at {t.ranking_metrics['flops']:.3g} FLOPs" for t in front
        )
        raise BadInput(f"no finished trial is within these limits. The front has {offers}")
    return found
