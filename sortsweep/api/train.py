"""`train`: train one recipe in this process, and save the model."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from sortsweep.api.in_notebook import shown_in_notebook
from sortsweep.config import budget, schedule
from sortsweep.config.fields import valid_name
from sortsweep.config.loading import Source, load_recipe, load_single_point
from sortsweep.config.overrides import Overrides
from sortsweep.config.schema import Recipe
from sortsweep.config.secret_checks import refuse_secrets
from sortsweep.errors import BadInput
from sortsweep.listener import Listener
from sortsweep.results import RuntimeIdentity, TrainResult
from sortsweep.runner.preflight import check_code, check_memory, describe_cost, expected_cost, with_counted_flops
from sortsweep.usercode import installed
from sortsweep.usercode.objects import LiveCode
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state


@shown_in_notebook()
@restore_process_state()
def train(
    recipe: Source,
    overrides: Overrides = None,
    *,
    task: Any = None,
    model: Any = None,
    loop: Any = None,
    init: StrPath | None = None,
    scale: float = 1,
    scale_lr: bool = False,
    device: str | None = None,
    threads: int | None = None,
    name: str | None = None,
    tracking_uri: str | None = None,
    reuse: bool = True,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> TrainResult:
    """Train a recipe, score it on the validation and test sets, save the model, and log it to MLflow.

    The training runs in this process, without Ray. Calling `train` again resumes it. A finished training of your
    own code is trained again, into a new folder.

    Example:
        >>> result = sortsweep.train("runs/sweeps/lambda/best.yaml", scale=4, scale_lr=True)
        >>> model = sortsweep.load_model(result["model"])

    Args:
        recipe: The recipe, as the path of a YAML file or as a mapping. It may not contain ranges.
        overrides: Changes to the recipe, as values by dotted key or as `key=value` strings.
        task: The task, or a class or a function that builds it, in place of `task.factory`.
        model: The model, or a class or a function that builds it, in place of `model.factory`.
        loop: Your own training loop, as a function that takes a `sortsweep.Run`, in place of `loop.factory`.
        init: A saved model, or the folder of its training, whose weights to start from. Overrides `model.init`.
        scale: The factor by which to multiply every window's length.
        scale_lr: Whether to change the learning rates to suit `scale`. A longer run gets lower rates.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. The default is CUDA if there is a GPU.
        threads: The number of CPU threads, by default 1. Trainings on a CPU share windows only if it is equal.
        name: The training's name. The default is the name of the recipe's file.
        tracking_uri: Where MLflow logs. The default is `MLFLOW_TRACKING_URI`, or else the runs folder's database.
        reuse: Whether to take windows that a sweep or another training has stored, instead of training them again.
        runs: The runs folder.
        listener: Receives messages and progress. By default, Jupyter shows both, and elsewhere messages go to the
            `sortsweep` logger.

    Returns:
        The validation `metrics`, the `test` scores, the results of the `windows`, the path of the saved `model`, and
        its `mlflow_run_id` and `mlflow_model_uri`.

    Raises:
        BadInput: The recipe or an argument is invalid.
    """
    listener = listener or Listener()
    runs_folder = RunsFolder.at(runs)
    installed.start_afresh()
    code = LiveCode(recipe, overrides, task=task, model=model, loop=loop)
    changes = code.overrides()
    if init is not None:
        changes["model.init"] = init
    point = load_single_point(recipe, changes)
    refuse_secrets(point.to_dict(), code.content)
    unscaled_recipe = with_counted_flops(point).recipe_at({})
    source_recipes = _source_recipes(recipe, unscaled_recipe, is_overridden=bool(overrides or init))
    _check_limits(scale, threads)
    name = _training_name(name, recipe)
    final_recipe = _scale_recipe(unscaled_recipe, float(scale), scale_lr)
    for warning in point.warnings:
        listener.warn(warning)

    from sortsweep.runner.final_training import FinalTraining

    preset = final_recipe.preset
    thread_count = preset.threads() if threads is None else int(threads)
    runtime = preset.loop_class().runtime_of(final_recipe, device, thread_count)
    if runtime["device"] == "cpu":
        check_memory([final_recipe])
        if threads is None and preset.flops_are_known and not preset.is_small:
            listener.say(
                "This training uses one core. --threads N is faster, but reuses no window of a one-core trial."
            )
    check_code([final_recipe])
    _announce(name, final_recipe, runtime, listener)
    training = FinalTraining(
        runs=runs_folder,
        name=name,
        recipe=final_recipe,
        device=device,
        threads=thread_count,
        runtime=runtime,
        reuse=reuse,
        listener=listener,
        sources=source_recipes,
    )
    return training.run(tracking_uri)


def _source_recipes(source: Source, unscaled_recipe: Recipe, is_overridden: bool) -> list[Recipe]:
    """The recipe with and without its overrides. If either is a sweep's trial, MLflow links the training to it."""
    recipes = [unscaled_recipe]
    if is_overridden:
        with suppress(BadInput):  # The source may be a valid recipe only with its overrides.
            original_recipe, _ = load_recipe(source)
            if budget.is_fitted(original_recipe):
                recipes.append(original_recipe)
    return recipes


def _check_limits(scale: float, threads: int | None) -> None:
    if not 0 < scale <= 1e6:
        raise BadInput(f"--scale must be above 0 and at most 1e6, but is {scale}")
    if threads is not None and not 1 <= threads <= 4096:
        raise BadInput(f"--threads must be from 1 to 4096, but is {threads}")


def _training_name(name: str | None, source: Source) -> str:
    if not name:
        name = Path(source).stem.lstrip(".") if isinstance(source, str | PathLike) else "recipe"
    try:
        return valid_name(name)
    except ValueError as error:
        raise BadInput(f"--name: {error}") from None


def _scale_recipe(recipe: Recipe, scale: float, scale_lr: bool) -> Recipe:
    """The recipe with its windows listed, and with `scale` times their lengths."""
    scaled = schedule.with_explicit_lists(recipe, scale)
    if scale_lr:
        return schedule.with_scaled_rates(scaled, scale**schedule.RATE_POWER)
    return scaled


def _announce(name: str, recipe: Recipe, runtime: RuntimeIdentity, listener: Listener) -> None:
    where = f"on {runtime['device']}"
    if runtime["threads"]:
        where += f" with {runtime['threads']} thread(s)"
    if runtime["compiled"]:
        where += ", compiled"
    total_cost = describe_cost(expected_cost([recipe], 1))
    listener.say(f"Training {name}: {recipe.curriculum.count} windows, {total_cost}, {where}.")
