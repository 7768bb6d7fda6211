"""Rules that span several keys of one recipe, or of a sweep's settings."""

from collections.abc import Iterator

from sortsweep.config import budget, cost, dial_checks, schedule
from sortsweep.config.dials import LAMBDA
from sortsweep.config.markers import ByDial, HoldsLambdas, LaysOutSchedule, marked_fields
from sortsweep.config.objective import COSTS
from sortsweep.config.problems import Problem, short_repr
from sortsweep.config.schema import MIN_LAMBDA, Curriculum, Recipe, Sweep, Task

MAX_MEMORY = 512 * 2**30
_MANTISSA_BITS = {"float32": 23, "float64": 52}
_WINDOW_COUNT_KEYS = ("curriculum.windows", "curriculum.lambdas", "curriculum.dials")
_COST_KEYS = ("task", "model", "training")
_OPTIMIZER_COUNT_ARGUMENTS = {"soap": list(cost.SOAP_DEFAULTS), "muon": ["ns_steps"]}
"""The arguments that an optimiser's cost depends on. Each is a positive whole number."""


def conflicts(recipe: Recipe) -> list[Problem]:
    """Return why a recipe cannot be trained, although each of its keys is valid."""
    return [
        *_task_conflicts(recipe),
        *_model_conflicts(recipe),
        *_optimizer_conflicts(recipe),
        *_precision_conflicts(recipe),
        *_mixed_spellings(recipe.curriculum),
        *values_out_of_bounds(recipe),
        *dial_checks.unequal_lists(recipe.curriculum),
        *_wrong_list_lengths(recipe.curriculum),
        *_iteration_conflicts(recipe.curriculum),
        *too_large(recipe, MAX_MEMORY, "the limit of"),
    ]


def _task_conflicts(recipe: Recipe) -> Iterator[Problem]:
    task = recipe.task
    if task.dials:
        yield from dial_checks.task_conflicts(recipe)
        return
    if task.factory and task.data:
        yield Problem("task.data", "cannot stand beside task.factory. Keep one", involves=("task.factory",))
    if task.args and not task.factory:
        yield Problem("task.args", "are for a factory. Add task.factory", involves=("task.factory",))
    if task.mu[0] >= task.mu[1]:
        yield Problem("task.mu", f"{task.mu} must rise. Write [lowest, highest]")
    if task.sigma_min >= task.sigma_max:
        cause = f"{task.sigma_min:g} is not below sigma_max, {task.sigma_max:g}. Lower it"
        yield Problem("task.sigma_min", cause, involves=("task.sigma_max",))
    if isinstance(task.direction, list) and len(task.direction) != task.dim:
        cause = f"has {len(task.direction)} numbers, but task.dim is {task.dim}. Give one for each dimension"
        yield Problem("task.direction", cause, involves=("task.dim",))


def _model_conflicts(recipe: Recipe) -> Iterator[Problem]:
    model = recipe.model
    if model.factory is not None or recipe.task.dials:
        return
    if model.args:
        yield Problem("model.args", "are for a factory. Add model.factory", involves=("model.factory",))
    if model.body == "transformer" and model.width % model.heads:
        cause = f"{model.width} is not divisible by model.heads, {model.heads}. Change one of them"
        yield Problem("model.width", cause, involves=("model.heads", "model.body"))


def _optimizer_conflicts(recipe: Recipe) -> Iterator[Problem]:
    """Check the arguments that the cost depends on. The others are tried out on the optimiser before training."""
    training = recipe.training
    count_arguments = _OPTIMIZER_COUNT_ARGUMENTS.get(training.optimizer, [])
    for name, value in training.optimizer_args.items():
        key = f"training.optimizer_args.{name}"
        if name in ("lr", "params"):
            yield Problem(key, "is set by sortsweep. Remove it; the rate is training.lr")
        elif name in count_arguments:
            if type(value) is not int or not 1 <= value <= 10**12:
                yield Problem(key, f"needs a whole number from 1 to 1e12, but is {short_repr(value)}")
        elif training.optimizer == "soap":
            yield Problem(key, f"is not an argument of soap, which takes {' and '.join(count_arguments)}")


def _precision_conflicts(recipe: Recipe) -> Iterator[Problem]:
    precision = recipe.training.precision
    if precision == "float32":
        return
    if recipe.task.is_papers:
        cause = f"{precision} cannot tell apart the close values that the paper's task sorts. Remove it"
        yield Problem("training.precision", cause, involves=("task.factory",))
    elif recipe.task.dtype != "float32":
        cause = f"{precision} has no effect on a task.dtype of {recipe.task.dtype}. Remove one of them"
        yield Problem("training.precision", cause, involves=("task.dtype",))


def _mixed_spellings(curriculum: Curriculum) -> Iterator[Problem]:
    for listing_keys, generating_keys in curriculum.spellings().values():
        generators = [name for name in generating_keys if getattr(curriculum, name) is not None]
        for name in listing_keys:
            if generators and getattr(curriculum, name) is not None:
                yield Problem(f"curriculum.{name}", f"cannot stand beside {'/'.join(generators)}. Keep one spelling")


def values_out_of_bounds(recipe: Recipe) -> Iterator[Problem]:
    """Yield the curriculum's values that lie outside the bounds which another key sets for them."""
    if recipe.task.dials:
        yield from dial_checks.value_conflicts(recipe)
    else:
        yield from _lambda_conflicts(recipe)

    advance_at = recipe.curriculum.advance_at
    if advance_at is not None and advance_at > 1 and recipe.curriculum.advance_on == "accuracy":
        cause = f"must be at most 1, but is {advance_at:g}"
        if recipe.task.dials:
            cause += ". For a metric that can be larger, name it, as in `advance_on: min:loss`"
        yield Problem("curriculum.advance_at", cause, involves=("curriculum.advance_on",))
    if recipe.curriculum.advance_on in ("precision_limit", *COSTS):
        cause = f"needs a score of a window's own examples, which {recipe.curriculum.advance_on} is not"
        yield Problem("curriculum.advance_on", f"{cause}. Name another metric")


def _lambda_conflicts(recipe: Recipe) -> Iterator[Problem]:
    for name in marked_fields(type(recipe.curriculum), ByDial):
        key = f"curriculum.{name}"
        if isinstance(getattr(recipe.curriculum, name), dict):
            yield Problem(key, "can be a mapping by dial only for a task with task.dials", involves=("task.dials",))

    written: dict[str, float] = {}
    for name in marked_fields(type(recipe.curriculum), HoldsLambdas):
        value = getattr(recipe.curriculum, name)
        if isinstance(value, list):
            written |= {f"{name}.{index}": lam for index, lam in enumerate(value)}
        elif isinstance(value, float):
            written[name] = value

    sigma_max = recipe.task.sigma_max
    for name, lam in written.items():
        if lam > sigma_max:
            cause = f"λ = {lam:g} is above task.sigma_max, {sigma_max:g}. Lower it, or raise sigma_max"
            yield Problem(f"curriculum.{name}", cause, involves=("task.sigma_max",))
        elif lam < MIN_LAMBDA:
            # The type of `start` allows this, since a named dial may start anywhere.
            bound = "above 0" if lam <= 0 else f"at least {MIN_LAMBDA:g}"
            yield Problem(f"curriculum.{name}", f"must be {bound}, but is {lam:g}")


def _wrong_list_lengths(curriculum: Curriculum) -> Iterator[Problem]:
    """Check that each list of the schedule has one value for each window. `lambdas` itself sets their number."""
    for name in marked_fields(type(curriculum), LaysOutSchedule):
        values = getattr(curriculum, name)
        if name != "lambdas" and isinstance(values, list) and len(values) != curriculum.count:
            cause = f"has {len(values)} values for {curriculum.count} windows. Give one for each window"
            if name in ("iterations", "steps"):
                cause += f", or search with {{values: {values[:9]}}}"
            yield Problem(f"curriculum.{name}", cause, involves=_WINDOW_COUNT_KEYS)


def _iteration_conflicts(curriculum: Curriculum) -> Iterator[Problem]:
    unit = "steps" if curriculum.steps or curriculum.total_steps else "iterations"
    total = curriculum.total_steps or curriculum.total_iterations
    if curriculum.total_flops is not None:
        yield from _flops_conflicts(curriculum, curriculum.total_flops)
    elif total is not None and total < curriculum.count:
        cause = f"{total} is too few for {curriculum.count} windows. Each needs at least 1"
        yield Problem(f"curriculum.total_{unit}", cause, involves=_WINDOW_COUNT_KEYS)
    elif curriculum.planned:
        pairs = zip(curriculum.planned, schedule.iterations(curriculum), strict=False)
        if any(planned < actual for planned, actual in pairs):
            cause = f"is below a window's {unit}. Raise it, or set it to null"
            yield Problem("curriculum.planned", cause, involves=(f"curriculum.{unit}",))


def _flops_conflicts(curriculum: Curriculum, flops: float) -> Iterator[Problem]:
    for name, unit in (("total_steps", "step"), ("total_iterations", "iteration")):
        total = getattr(curriculum, name)
        if total == 0:  # Only `budget.fitted` writes this total.
            cause = f"{flops:g} FLOPs do not pay for one {unit} in each of {curriculum.count} windows"
            fix = "Raise it, or lower training.sequences" if unit == "iteration" else "Raise it"
            yield Problem("curriculum.total_flops", f"{cause}. {fix}", involves=(*_WINDOW_COUNT_KEYS, *_COST_KEYS))
        elif total is not None:
            yield Problem("curriculum.total_flops", f"cannot stand beside {name}. Keep one")


def too_large(recipe: Recipe, limit: int, whose: str) -> Iterator[Problem]:
    """Yield a problem if a recipe needs more than `limit` bytes. `whose` names the limit, as in "this machine's"."""
    needs = cost.memory_needs(recipe)
    total = sum(needs.values())
    if total > limit:
        key = max(needs, key=lambda name: needs[name])
        fix = "Lower it, or set training.reuse_data: false" if key == "training.sequences" else "Lower it"
        cause = f"needs about {total / 2**30:,.0f} GiB of memory, above {whose} {limit / 2**30:,.0f} GiB. {fix}"
        yield Problem(key, cause, involves=("model", "training.batch_size", "training.reuse_data"))


def sweep_conflicts(sweep: Sweep, task: Task) -> Iterator[Problem]:
    """Yield why a sweep cannot run, although each of its keys is valid."""
    objectives = sweep.objectives
    if len(set(objectives)) < len(objectives):
        yield Problem("sweep.objective", "names one objective twice. Keep one")
    if set(objectives) <= set(COSTS):
        score = "min:loss" if task.dials else "accuracy"
        yield Problem("sweep.objective", f"is a cost alone. Write [{score}, {objectives[0]}]")
    if task.dials and "precision_limit" in objectives:
        cause = "precision_limit is for the sorting task. Write min:loss, or min:NAME or max:NAME for your own metric"
        yield Problem("sweep.objective", cause)
    for objective in objectives:
        is_task_metric = ":" in objective
        if is_task_metric and not (task.factory or task.dials):
            yield Problem("sweep.objective", f"{objective} needs a task.factory that has that metric")
    if len(objectives) > 1 and sweep.pruning != "none":
        yield Problem("sweep.pruning", "cannot judge several objectives. Set it to none, or keep one objective")


def warnings(recipe: Recipe) -> Iterator[Problem]:
    """Yield what a recipe is allowed to do, but probably does not mean to."""
    recipe = budget.with_any_length(recipe)
    task = recipe.task
    if task.dials:
        yield from dial_checks.unreached_targets(recipe)
        return
    largest_score = max(abs(bound) for bound in task.mu)
    resolution = largest_score * 2.0 ** -_MANTISSA_BITS[task.dtype]
    if task.sigma_min < 10 * resolution and not task.data:
        fix = "Set task.dtype: float64" if task.dtype == "float32" else "Raise it"
        cause = f"{task.sigma_min:g} is finer than {task.dtype} can resolve (steps of {resolution:.0e}). {fix}"
        yield Problem("task.sigma_min", cause, involves=("task.mu",))

    hardest = min(window.dials[LAMBDA] for window in schedule.resolve(recipe))
    if hardest > task.sigma_min:
        cause = f"the schedule stops at λ = {hardest:g} and never reaches the target, {task.sigma_min:g}"
        key = "curriculum.lambdas" if recipe.curriculum.end is None else "curriculum.end"
        yield Problem(key, cause, involves=("task.sigma_min",))
