"""Rules that span several keys of the paper's task."""

from collections.abc import Iterator

from sortsweep.config import schedule
from sortsweep.config.markers import ByDial, marked_fields
from sortsweep.config.problems import Problem
from sortsweep.sorting import cost
from sortsweep.sorting.schema import LAMBDA, MIN_LAMBDA, SortingRecipe

MAX_MEMORY = 512 * 2**30
_MANTISSA_BITS = {"float32": 23, "float64": 52}


def task_conflicts(recipe: SortingRecipe) -> Iterator[Problem]:
    task = recipe.task
    if task.factory and task.data:
        yield Problem("task.data", "cannot stand beside task.factory. Keep one", involves=("task.factory",))
    if task.args and not task.factory:
        yield Problem("task.args", "are for a factory. Add task.factory", involves=("task.factory",))
    if task.is_papers and recipe.training.precision != "float32":
        cause = f"{recipe.training.precision} cannot tell apart the close values that the paper's task sorts. Remove it"
        yield Problem("training.precision", cause, involves=("task.factory",))
    if task.mu[0] >= task.mu[1]:
        yield Problem("task.mu", f"{task.mu} must rise. Write [lowest, highest]")
    if task.sigma_min >= task.sigma_max:
        cause = f"{task.sigma_min:g} is not below sigma_max, {task.sigma_max:g}. Lower it"
        yield Problem("task.sigma_min", cause, involves=("task.sigma_max",))
    if isinstance(task.direction, list) and len(task.direction) != task.dim:
        cause = f"has {len(task.direction)} numbers, but task.dim is {task.dim}. Give one for each dimension"
        yield Problem("task.direction", cause, involves=("task.dim",))


def model_conflicts(recipe: SortingRecipe) -> Iterator[Problem]:
    model = recipe.model
    if model.factory is not None:
        return
    if model.args:
        yield Problem("model.args", "are for a factory. Add model.factory", involves=("model.factory",))
    if model.body == "transformer" and model.width % model.heads:
        cause = f"{model.width} is not divisible by model.heads, {model.heads}. Change one of them"
        yield Problem("model.width", cause, involves=("model.heads", "model.body"))


def lambda_conflicts(recipe: SortingRecipe) -> Iterator[Problem]:
    for name in marked_fields(type(recipe.curriculum), ByDial):
        key = f"curriculum.{name}"
        if isinstance(getattr(recipe.curriculum, name), dict):
            yield Problem(key, "can be a mapping by dial only for a task with task.dials", involves=("task.dials",))

    written: dict[str, float] = {}
    for name in ("lambdas", "start", "end"):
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
            # The types of `start` and `end` allow this, since a named dial may start anywhere.
            bound = "above 0" if lam <= 0 else f"at least {MIN_LAMBDA:g}"
            yield Problem(f"curriculum.{name}", f"must be {bound}, but is {lam:g}")


def too_large(recipe: SortingRecipe, limit: int, whose: str) -> Iterator[Problem]:
    """Yield a problem if a recipe needs more than `limit` bytes. `whose` names the limit, as in "this machine's"."""
    needs = cost.memory_needs(recipe)
    total = sum(needs.values())
    if total > limit:
        key = max(needs, key=lambda name: needs[name])
        fix = "Lower it, or set training.reuse_data: false" if key == "training.sequences" else "Lower it"
        cause = f"needs about {total / 2**30:,.0f} GiB of memory, above {whose} {limit / 2**30:,.0f} GiB. {fix}"
        yield Problem(key, cause, involves=("model", "training.batch_size", "training.reuse_data"))


def warnings(recipe: SortingRecipe) -> Iterator[Problem]:
    """Yield what a recipe is allowed to do, but probably does not mean to."""
    task = recipe.task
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
