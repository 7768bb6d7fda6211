"""`train`: the final training of one recipe, in this process."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from sortsweep.config import cost, schedule
from sortsweep.config.fields import valid_name
from sortsweep.config.loading import Source, load_recipe
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.errors import BadInput
from sortsweep.listener import Listener
from sortsweep.results import TrainResult
from sortsweep.runner.preflight import check_code, check_memory, describe_cost, expected_cost
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state


@restore_process_state()
def train(
    recipe: Source,
    overrides: Overrides = None,
    *,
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
    """Train, score on the validation and test sets, save the model and log it. Resumes if run again.

    `scale` multiplies the iterations, and with `scale_lr` the rates are changed to suit that length.
    `init` is a saved model to start from.
    """
    listener = listener or Listener()
    loaded, warnings = load_recipe(recipe, as_mapping(overrides) | ({} if init is None else {"model.init": init}))
    sources = [loaded]
    with suppress(BadInput):  # it may be whole only with its overrides
        sources += [load_recipe(recipe)[0]] if overrides or init else []
    if not 0 < scale <= 1e6:
        raise BadInput(f"--scale must be above 0 and at most 1e6, but is {scale}")
    if threads is not None and not 1 <= threads <= 4096:
        raise BadInput(f"--threads must be from 1 to 4096, but is {threads}")
    try:
        name = valid_name(name or (Path(recipe).stem.lstrip(".") if isinstance(recipe, str | PathLike) else "recipe"))
    except ValueError as error:
        raise BadInput(f"--name: {error}") from None
    loaded, runs_folder = schedule.with_explicit_lists(loaded, float(scale)), RunsFolder.at(runs)
    if scale_lr:
        loaded = schedule.with_scaled_rates(loaded, float(scale) ** schedule.RATE_POWER)
    for warning in warnings:
        listener.warn(warning)

    # Imported only now, so that a bad file is refused at once.
    from sortsweep.runner.final_training import FinalTraining
    from sortsweep.training.runtime import choose_runtime, threads_for

    runtime = choose_runtime(loaded, device, int(threads or 0) or threads_for(loaded))
    if runtime.device.type == "cpu":
        check_memory([loaded])
        if threads is None and not cost.is_small(loaded) and not loaded.model.factory:
            listener.say("--threads N would speed this model up; it then shares no window with trials on one core.")
    check_code([loaded])
    where = f"on {runtime.device}" + (f" with {runtime.threads} thread(s)" if runtime.device.type == "cpu" else "")
    listener.say(
        f"Training {name}: {loaded.curriculum.count} windows, {describe_cost(expected_cost([loaded], 1))}, "
        f"{where}{', compiled' if runtime.compiled else ''}."
    )
    return FinalTraining(runs_folder, name, loaded, runtime, reuse, listener, sources).run(tracking_uri)
