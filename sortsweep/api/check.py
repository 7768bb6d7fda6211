"""`check`: what a file searches and costs."""

from sortsweep.config import schedule
from sortsweep.config.loading import Source, load_space
from sortsweep.config.overrides import Overrides
from sortsweep.errors import BadInput
from sortsweep.results import CheckResult
from sortsweep.runner import preflight
from sortsweep.utils.process import restore_process_state


@restore_process_state()
def check(file: Source, overrides: Overrides = None, *, estimate: bool = False) -> CheckResult:
    """Validate a search space or a recipe. Only `estimate` imports torch, or runs code that it names."""
    space = load_space(file, overrides)
    if unbuildable := space.unbuildable_starts():
        raise BadInput("\n".join(unbuildable))
    examples = space.sample(preflight.EXAMPLES)
    preflight.check_installed(examples)
    windows = [] if space.ranges else schedule.resolve(examples[0])
    result: CheckResult = {
        "config": space.to_dict(),
        "searched": list(space.ranges),
        "ranges": {key: range_.to_dict() for key, range_ in space.ranges.items()},
        "points": space.size,
        "warnings": space.warnings,
        "cost": preflight.expected_cost(examples, space.possible_trials),
        "windows": [{"lambda": w.lam, "iterations": w.iterations, "lr": w.lr} for w in windows] or None,
    }
    if estimate:
        from sortsweep.runner.time_estimate import estimate_time

        preflight.check_code(examples, space.sweep.objectives)
        result["estimate"] = estimate_time(examples, space.possible_trials, space.sweep)
    return result
