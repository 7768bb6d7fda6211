"""`check`: validate a file, and say what it searches and what it costs."""

from typing import Any, cast

from sortsweep.config import budget, schedule
from sortsweep.config.dials import SHARE
from sortsweep.config.loading import Source, load_space
from sortsweep.config.overrides import Overrides
from sortsweep.config.schema import Recipe
from sortsweep.config.secret_checks import refuse_secrets
from sortsweep.config.yaml_io import to_yaml
from sortsweep.errors import BadInput
from sortsweep.results import CheckResult, PlannedWindow
from sortsweep.runner import preflight
from sortsweep.trainer.preflight import scoring_share, set_size
from sortsweep.usercode import installed
from sortsweep.usercode.objects import LiveCode
from sortsweep.utils.process import restore_process_state


@restore_process_state()
def check(
    file: Source,
    overrides: Overrides = None,
    *,
    task: Any = None,
    model: Any = None,
    loop: Any = None,
    estimate: bool = False,
) -> CheckResult:
    """Validate a search space or a recipe, and work out its cost.

    Without `estimate`, this neither imports torch nor runs any code that the file names.

    Args:
        file: The search space or recipe, as the path of a YAML file or as a mapping.
        overrides: Changes to the file, as values by dotted key or as `key=value` strings.
        task: The task, or a class or a function that builds it, in place of `task.factory`.
        model: The model, or a class or a function that builds it, in place of `model.factory`.
        loop: Your own training loop, as a function that takes a `sortsweep.Run`, in place of `loop.factory`.
        estimate: Whether to time a few training steps, and estimate the hours and disk space needed on this machine.

    Returns:
        The `config` with its defaults filled in, the `searched` keys and their `ranges`, the `cost` in steps and
        FLOPs, and any `warnings`. A recipe also has its planned `windows`. The `estimate` is there if asked for.
        A file with `sweep.ranges: auto` has the `yaml` of the same file with its ranges written out.

    Raises:
        BadInput: The file is invalid.
    """
    code = LiveCode(file, overrides, task=task, model=model, loop=loop)
    space = load_space(file, code.overrides())
    refuse_secrets(space.to_dict(), code.content)
    if estimate:
        if space.recipe_at({}).preset.is_own_loop:
            raise BadInput("--estimate cannot time a few steps of your own loop. Run one trial, with `tune --trials 1`")
        installed.start_afresh()
        space = preflight.with_counted_flops(space)
    problems = space.unbuildable_starts()
    if problems:
        raise BadInput("\n".join(problems))
    examples = space.sample(preflight.EXAMPLES)
    preflight.check_installed(examples)

    result: CheckResult = {
        "config": space.to_dict(),
        "searched": list(space.ranges),
        "ranges": {key: range_.to_dict() for key, range_ in space.ranges.items()},
        "points": space.size,
        "warnings": space.warnings,
        "cost": preflight.expected_cost(examples, space.possible_trials),
        "windows": None if space.ranges or not budget.is_fitted(examples[0]) else _planned_windows(examples[0]),
    }
    if space.expanded is not None:
        result["yaml"] = to_yaml(space.expanded)
    if estimate:
        from sortsweep.trainer.time_estimate import estimate_time  # This imports torch.

        preflight.check_code(examples, space.sweep.objectives)
        result["estimate"] = estimate_time(cast(list[Any], examples), space.possible_trials, space.sweep)
    result["warnings"] = [*space.warnings, *_scoring_warnings(examples, may_run_code=estimate)]
    return result


def _scoring_warnings(examples: list[Any], may_run_code: bool) -> list[str]:
    """Warn if scoring the validation and test sets would cost more than the training, in every example."""
    first = examples[0]
    if first.preset.is_own_loop or not first.task.dials or not budget.is_fitted(first):
        return []
    if SHARE in first.task.dials and not may_run_code:
        return []  # Only building the task shows the size of its datasets.
    validation = set_size(first, "validation") if may_run_code else first.evaluation.validation
    test = set_size(first, "test") if may_run_code else first.evaluation.test
    share = min(scoring_share(recipe, validation, test) for recipe in examples)
    if share <= 1:
        return []
    return [
        f"Scoring {validation:,} validation examples after each window, and {test:,} test examples after a final "
        f"training, costs about {share:,.1f} times as much as the training. "
        "Lower evaluation.validation and evaluation.test, or for datasets make those two smaller"
    ]


def _planned_windows(recipe: Recipe) -> list[PlannedWindow]:
    windows = schedule.resolve(recipe)
    return [
        {"dials": dict(window.dials), "iterations": window.steps // recipe.step_unit, "lr": window.lr}
        for window in windows
    ]
