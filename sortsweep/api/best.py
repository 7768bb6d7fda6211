"""`best`: get a sweep's best trial as a recipe."""

import json

from sortsweep.config.ranges import looks_like_range
from sortsweep.config.schema import Recipe
from sortsweep.config.yaml_io import parse_yaml, read_text
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.results import BestResult
from sortsweep.search import ranking
from sortsweep.search.answer import Answer
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.formatting import format_command, format_score
from sortsweep.utils.outputs import Output


def best(
    sweep: StrPath,
    output: StrPath | None = None,
    *,
    curriculum: bool | None = None,
    trial: int | None = None,
    max_flops: float | None = None,
    min_accuracy: float | None = None,
    runs: StrPath = DEFAULT_RUNS,
) -> BestResult:
    """Get a sweep's best complete trial as a recipe that lists its windows.

    That may be a control, which uses no curriculum. After `confirm`, it is the side that won, at its tuned rate.

    Example:
        >>> recipe = sortsweep.best("lambda")["recipe"]
        >>> sortsweep.train(recipe)

    Args:
        sweep: The sweep's name, or the file that it was started from.
        output: A file to write the recipe to. It gets JSON if its name ends in `.json`, and otherwise YAML. If
            its name ends in `.csv`, it gets the schedule instead: each step's dials and learning rate.
        curriculum: With True, take the best schedule, and with False the best control, whichever of them won.
        trial: The number of a trial to take instead, which may be unfinished. It excludes the next two arguments.
        max_flops: Take the best trial that costs at most this many FLOPs.
        min_accuracy: Take the cheapest trial that reaches this validation accuracy. The task must have an `accuracy`.
        runs: The runs folder.

    Returns:
        The number of the `trial`, its `metrics`, its `recipe` as a mapping and as `yaml` text, whether it
        `uses_curriculum`, whether it is the `confirmed` winner, and the sweep's `verdict`.

    Raises:
        BadInput: There is no such sweep or trial, no trial is within the limits, or `output` may not be written.
        SortsweepError: The sweep has no complete trial yet.
    """
    folder = SweepFolder.find(RunsFolder.at(runs), sweep)
    output_file = None if output is None else _check_output(output)
    trials = folder.trials()
    answer = folder.answer(trials)
    has_limits = max_flops is not None or min_accuracy is not None

    if trial is not None and has_limits:
        raise BadInput("--trial already says which trial; leave out --max-flops and --min-accuracy")
    if curriculum is not None and (trial is not None or has_limits):
        raise BadInput("--curriculum and --no-curriculum already say which recipe; leave out the other choices")
    if trial is not None:
        chosen = _trial_by_number(trials, trial)
    elif answer is None:
        status_command = format_command("status", folder.name, runs=runs)
        raise SortsweepError(f"no trial of {folder.name!r} has finished yet. See `{status_command}`")
    elif has_limits:
        chosen = _best_within_limits(folder, trials, max_flops, min_accuracy)
    elif curriculum is None:
        chosen = answer.winner
    else:
        chosen = _side(answer, curriculum, format_command("confirm", folder.name, runs=runs))
    recipe = chosen.recipe_as_run.to_dict()
    yaml_text = folder.recipe_text(chosen, answer)
    verdict = answer.verdict if answer else None
    summary = chosen.summary()
    if output_file is not None:
        output_file.write(_file_content(output_file.ending, chosen.recipe_as_run, yaml_text, verdict))
    return {
        "trial": chosen.number,
        "objective": folder.space.sweep.reported_objective.name,
        "confirmed": bool(answer and answer.confirmation and chosen is answer.winner),
        "uses_curriculum": chosen.uses_curriculum,
        "verdict": verdict,
        "metrics": summary["metrics"],
        "unfinished": summary["unfinished"],
        "seeds": summary["seeds"],
        "fresh": summary["fresh"],
        "recipe": recipe,
        "yaml": yaml_text,
        "file": None if output is None else str(output),
    }


def _side(answer: Answer, curriculum: bool, confirm_command: str) -> Trial:
    side = answer.curriculum if curriculum else answer.control
    if side is not None and side.uses_curriculum == curriculum:
        return side
    if curriculum:
        raise BadInput("--curriculum: every complete trial of this sweep holds its dials constant")
    raise BadInput(f"--no-curriculum: this sweep has no control yet. `{confirm_command}` tunes one")


def _file_content(ending: str, recipe: Recipe, yaml_text: str, verdict: str | None) -> str:
    if ending == ".csv":
        from sortsweep.schedule import Schedule

        return Schedule.load(recipe).to_csv()
    if ending == ".json":
        return json.dumps({"x-verdict": verdict} | recipe.to_dict(), indent=1)
    return yaml_text


def _check_output(output: StrPath) -> Output:
    """The recipe may overwrite another recipe, but never a search space."""
    output_file = Output.at(output, (".yaml", ".yml", ".json", ".csv"), any_name=True)
    if _holds_search_space(output_file):
        raise BadInput(f"cannot write {output}: it is a search space. Choose another name, such as best.yaml")
    return output_file


def _holds_search_space(file: Output) -> bool:
    if not file.path.is_file() or file.is_stream or file.ending == ".csv":
        return False
    try:
        content = parse_yaml(read_text(file.path), "").data
    except BadInput:
        return False
    return isinstance(content, dict) and ("sweep" in content or _contains_range(content))


def _contains_range(value: object) -> bool:
    if looks_like_range(value):
        return True
    if isinstance(value, dict):
        # A dial's `values` are no range.
        return any(_contains_range(child) for name, child in value.items() if name != "task")
    if isinstance(value, list):
        return any(_contains_range(child) for child in value)
    return False


def _trial_by_number(trials: list[Trial], number: int) -> Trial:
    for trial in trials:
        if trial.number == number:
            return trial
    raise BadInput(f"--trial: there is no trial {number} among the sweep's {len(trials)}")


def _best_within_limits(
    folder: SweepFolder, trials: list[Trial], max_flops: float | None, min_accuracy: float | None
) -> Trial:
    """If no trial is within the limits, the error lists the scores and costs that the sweep can offer."""
    sweep = folder.space.sweep
    objective = sweep.reported_objective
    complete = [trial for trial in trials if trial.state == "complete"]
    if min_accuracy is not None and not any("accuracy" in trial.windows[-1].metrics for trial in complete):
        raise BadInput(
            f"--min-accuracy: the task of {folder.name!r} has no metric `accuracy`, and its objective is "
            f"{objective.name}. Choose a trial with --max-flops or --trial"
        )
    trial = ranking.best_trial(trials, sweep.objectives, max_flops, min_accuracy)
    if trial is not None:
        return trial

    front = [member.ranking_metrics for member in ranking.pareto_front(trials, [objective.name, "flops"])]
    offers = ", ".join(f"{objective.describe(metrics)} at {metrics['flops']:.3g} FLOPs" for metrics in front)
    message = f"no finished trial is within these limits. The Pareto front has {offers}"
    if min_accuracy is not None and objective.metric != "accuracy":
        highest = max(member.ranking_metrics.get("accuracy", 0) for member in complete)
        message += f". The highest accuracy is {format_score(highest)}"
    raise BadInput(message)
