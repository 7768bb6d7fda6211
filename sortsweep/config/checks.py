"""Rules that span several keys."""

from collections.abc import Iterator

from sortsweep.config import cost, schedule
from sortsweep.config.problems import Problem, short_repr
from sortsweep.config.schema import COSTS, SPELLINGS, Recipe, Sweep

MAX_MEMORY = 512 * 2**30
_MANTISSA_BITS = {"float32": 23, "float64": 52}
_COUNT_KEYS = ("curriculum.windows", "curriculum.lambdas")


def conflicts(recipe: Recipe) -> list[Problem]:
    """Why a recipe whose keys are each valid cannot be trained."""
    return [
        *_task(recipe),
        *_model(recipe),
        *_optimizer(recipe),
        *_curriculum(recipe),
        *too_large(recipe, MAX_MEMORY, "the limit of"),
    ]


def _task(recipe: Recipe) -> Iterator[Problem]:
    task = recipe.task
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


def _model(recipe: Recipe) -> Iterator[Problem]:
    model = recipe.model
    if model.factory is not None:
        return
    if model.args:
        yield Problem("model.args", "are for a factory. Add model.factory", involves=("model.factory",))
    if model.body == "transformer" and model.width % model.heads:
        cause = f"{model.width} is not divisible by model.heads, {model.heads}. Change one of them"
        yield Problem("model.width", cause, involves=("model.heads", "model.body"))


def _optimizer(recipe: Recipe) -> Iterator[Problem]:
    """The arguments that the cost depends on. The others are tried out before training starts."""
    training = recipe.training
    counts = {"soap": list(cost.SOAP_DEFAULTS), "muon": ["ns_steps"]}.get(training.optimizer, [])
    for name, value in training.optimizer_args.items():
        key = f"training.optimizer_args.{name}"
        if name in ("lr", "params"):
            yield Problem(key, "is set by sortsweep. Remove it; the rate is training.lr")
        elif name in counts and not (type(value) is int and 1 <= value <= 10**12):
            yield Problem(key, f"needs a whole number from 1 to 1e12, but is {short_repr(value)}")
        elif name not in counts and training.optimizer == "soap":
            yield Problem(key, f"is not an argument of soap, which takes {' and '.join(counts)}")


def _curriculum(recipe: Recipe) -> Iterator[Problem]:
    plan = recipe.curriculum
    for listed, generators in SPELLINGS:
        if getattr(plan, listed) is not None and any(getattr(plan, key) is not None for key in generators):
            yield Problem(f"curriculum.{listed}", f"cannot stand beside {'/'.join(generators)}. Keep one spelling")
    written = {f"lambdas.{index}": lam for index, lam in enumerate(plan.lambdas or ())}
    for key, lam in (written | {"start": plan.start or 0, "end": plan.end or 0}).items():
        if lam > recipe.task.sigma_max:
            cause = f"λ = {lam:g} is above task.sigma_max, {recipe.task.sigma_max:g}. Lower it, or raise sigma_max"
            yield Problem(f"curriculum.{key}", cause, involves=("task.sigma_max",))
    for key in ("iterations", "lrs", "planned"):
        values = getattr(plan, key)
        if isinstance(values, list) and len(values) != plan.count:
            cause = f"has {len(values)} values for {plan.count} windows. Give one for each window"
            if key == "iterations":
                cause += f", or search with {{values: {values[:9]}}}"
            yield Problem(f"curriculum.{key}", cause, involves=_COUNT_KEYS)
    if plan.total_iterations is not None and plan.total_iterations < plan.count:
        cause = f"{plan.total_iterations} is too few for {plan.count} windows. Each needs at least 1"
        yield Problem("curriculum.total_iterations", cause, involves=_COUNT_KEYS)
    elif plan.planned and any(a < b for a, b in zip(plan.planned, schedule.iterations(plan), strict=False)):
        cause = "is below a window's iterations. Raise it, or set it to null"
        yield Problem("curriculum.planned", cause, involves=("curriculum.iterations",))


def too_large(recipe: Recipe, limit: int, whose: str) -> Iterator[Problem]:
    needs = cost.memory_needs(recipe)
    if (total := sum(needs.values())) > limit:
        key = max(needs, key=lambda name: needs[name])
        fix = "Lower it, or set training.reuse_data: false" if key == "training.sequences" else "Lower it"
        cause = f"needs about {total / 2**30:,.0f} GiB of memory, above {whose} {limit / 2**30:,.0f} GiB. {fix}"
        yield Problem(key, cause, involves=("model", "training.batch_size", "training.reuse_data"))


def sweep_conflicts(sweep: Sweep) -> Iterator[Problem]:
    objectives = sweep.objectives
    if len(set(objectives)) < len(objectives):
        yield Problem("sweep.objective", "names one objective twice. Keep one")
    if set(objectives) <= set(COSTS):
        yield Problem("sweep.objective", f"is a cost alone. Write [accuracy, {objectives[0]}]")
    if len(objectives) > 1 and sweep.pruning != "none":
        yield Problem("sweep.pruning", "cannot judge several objectives. Set it to none, or keep one objective")


def doubts(recipe: Recipe) -> Iterator[Problem]:
    """What is allowed but probably not meant."""
    task = recipe.task
    resolution = max(map(abs, task.mu)) * 2.0 ** -_MANTISSA_BITS[task.dtype]
    if task.sigma_min < 10 * resolution and not task.data:
        fix = "Set task.dtype: float64" if task.dtype == "float32" else "Raise it"
        cause = f"{task.sigma_min:g} is finer than {task.dtype} can resolve (steps of {resolution:.0e}). {fix}"
        yield Problem("task.sigma_min", cause, involves=("task.mu",))
    hardest = min(window.lam for window in schedule.resolve(recipe))
    if hardest > task.sigma_min:
        cause = f"the schedule stops at λ = {hardest:g} and never reaches the target, {task.sigma_min:g}"
        key = "curriculum.lambdas" if recipe.curriculum.end is None else "curriculum.end"
        yield Problem(key, cause, involves=("task.sigma_min",))
