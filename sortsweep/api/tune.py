"""`tune`: run, resume or extend a sweep.

A trial takes this path through the package:

1. `search.proposers.SearchProposer` asks the sampler for a point of the space.
2. `search.job_queue.JobQueue` adds the point to the study as a trial, and hands out a job for each of its seeds.
3. `runner.session.Session` runs the jobs on Ray Tune, where `engine.trainable` calls the recipe's `loop.Loop`.
4. Each window's result returns to the queue, which stores it in the study and may prune the trial.
   The session also logs the result to MLflow.

This module imports Optuna, Ray and MLflow only inside its functions, so that a bad file is refused at once.
"""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from sortsweep import upgrade
from sortsweep.api.in_notebook import shown_in_notebook
from sortsweep.config import auto_ranges, dotted_keys, file_refs
from sortsweep.config.loading import Source, load_space, written_tree
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.config.schema import Recipe
from sortsweep.config.secret_checks import refuse_secrets
from sortsweep.config.space import Space
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import Status
from sortsweep.runner import preflight
from sortsweep.runner.preflight import EXAMPLES, check_code, check_memory, describe_cost, expected_cost
from sortsweep.usercode import installed
from sortsweep.usercode.objects import LiveCode
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.formatting import format_command, format_count, format_path, summary_lines
from sortsweep.utils.process import driver_settings, restore_process_state

if TYPE_CHECKING:
    from sortsweep.runner.session import Session
    from sortsweep.search.study import Study
    from sortsweep.search.sweep_folder import SweepFolder
    from sortsweep.search.trial import Trial
    from sortsweep.search.warm_start import WarmStart

_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1}
_NUMBER_AND_UNIT = r"(\d+(?:\.\d+)?)(min|[dhms]|$)"


@shown_in_notebook(closing_lines=lambda status: summary_lines(status["summary"]))
@restore_process_state()
@driver_settings()
def tune(
    space: Source,
    overrides: Overrides = None,
    *,
    task: Any = None,
    model: Any = None,
    loop: Any = None,
    trials: int | None = None,
    name: str | None = None,
    timeout: str | float | None = None,
    address: str | None = None,
    tracking_uri: str | None = None,
    retry_failed: bool = False,
    reuse: bool = True,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
    callbacks: Sequence[Any] = (),
    from_sweep: StrPath | None = None,
) -> Status:
    """Search a space for its best recipe.

    The sweep is saved as it runs. Calling `tune` again resumes it, and a larger `trials` extends it.

    Example:
        >>> status = sortsweep.tune("search_spaces/lambda.yaml", {"training.batch_size": 256}, trials=20)
        >>> status["best_metrics"]["accuracy"]

    Args:
        space: The search space, as the path of a YAML file or as a mapping.
        overrides: Changes to the space, as values by dotted key or as `key=value` strings. A value may be a range.
        task: The task, or a class or a function that builds it, in place of `task.factory`.
        model: The model, or a class or a function that builds it, in place of `model.factory`.
        loop: Your own training loop, as a function that takes a `sortsweep.Run`, in place of `loop.factory`.
        trials: The total number of trials, including those that have already run. Overrides `sweep.trials`.
        name: The sweep's name. Overrides `sweep.name`, which defaults to the name of the file.
        timeout: Save and stop after this long: a number of seconds, or a string such as `"2h"` or `"1h30m"`.
        address: The `HOST:PORT` of a Ray cluster to join. The default is `RAY_ADDRESS`, or else a private cluster.
        tracking_uri: Where MLflow logs. The default is `MLFLOW_TRACKING_URI`, or else the runs folder's database.
        retry_failed: Whether to run the sweep's failed jobs again.
        reuse: Whether a job may take stored windows from other trainings instead of training them itself.
        runs: The runs folder.
        listener: Receives messages and progress. By default, Jupyter shows both, and elsewhere messages go to the
            `sortsweep` logger.
        callbacks: Ray Tune `Callback`s. Each job is one trial to Tune, and reports a result after every window.
        from_sweep: The name or file of an earlier sweep. The points nearest to its best trials are tried first,
            and the sampler learns from its other results.

    Returns:
        The sweep's status, as `status` returns it.

    Raises:
        BadInput: The space or an argument is invalid, or a sweep of this name has trials of a different space.
        SortsweepError: The sweep could not run, or every trial failed.
    """
    listener = listener or Listener()
    runs_folder = RunsFolder.at(runs)
    installed.start_afresh()
    code = LiveCode(space, overrides, task=task, model=model, loop=loop)
    search_space = _load_space(space, code.overrides(), trials, name)
    sweep_path = runs_folder.sweeps / str(search_space.sweep.name)
    if code.content:
        search_space = _load_space(space, code.overrides(sweep_path), trials, name)
    sets_warmup = dotted_keys.has(written_tree(space, code.overrides()), auto_ranges.WARMUP)
    if search_space.expanded and not sets_warmup and upgrade.lacks_fixed_warmup(sweep_path):
        search_space = _load_space(space, {auto_ranges.WARMUP: None} | code.overrides(sweep_path), trials, name)
    refuse_secrets(search_space.to_dict(), code.content)
    timeout_seconds = parse_duration(timeout)
    search_space = preflight.with_counted_flops(search_space, listener.warn)
    # A few random points stand for the whole space in checks and estimates.
    examples = search_space.sample(EXAMPLES)
    for warning in search_space.warnings:
        listener.warn(warning)
    if not search_space.ranges:
        listener.warn("The file has no range. To search the schedule and the rate, add `sweep: {ranges: auto}`.")
    check_code(examples, search_space.sweep.objectives)
    fingerprint = preflight.fingerprint(examples)
    from sortsweep.runner.session import Session
    from sortsweep.runner.status import sweep_status
    from sortsweep.search.sweep_folder import SweepFolder

    session = Session(
        runs_folder,
        listener,
        address=address,
        tracking_uri=tracking_uri,
        retry_failed=retry_failed,
        timeout=timeout_seconds,
        reuse=reuse,
        callbacks=callbacks,
    )
    if not session.address:  # The nodes of a cluster may have more memory than this machine.
        check_memory(examples)
    folder = SweepFolder(sweep_path)
    _require_buildable_starts(search_space, folder)
    warm_start = _find_warm_start(from_sweep, folder, search_space, fingerprint, runs_folder, listener)
    runs_folder.create()
    with folder.lock():
        _store_space(folder, search_space, source=space, overrides=overrides, runs=runs, has_live_code=code.is_given)
        changed = folder.changed_inputs(fingerprint)
        if changed:
            file = space if isinstance(space, str | PathLike) and not code.is_given else None
            raise BadInput(
                f"{' and '.join(changed)} changed since the sweep {folder.name!r} ran, so new scores would not compare "
                "with its own. Restore that to continue it. To start a new sweep from its results:\n"
                f"  {_new_sweep_advice(folder, file, overrides, runs, warm_start=True)}"
            )
        folder.save_fingerprint(fingerprint)
        file_refs.keep_pickles(examples[0], folder.path)
        listener.log_to(folder.path / "sweep.log")
        with session, session.open_sweep(folder) as study:
            folder.update_file_paths(list(study.trials.values()))
            folder.add_confirmation(list(study.trials.values()))
            _announce(folder.name, search_space, study, examples, listener)
            if warm_start is not None:
                folder.save_warm_start(warm_start)
            _run_search(session, folder, search_space, study, examples)

    _explain_ending(list(study.trials.values()), search_space, session.timed_out, listener)
    return sweep_status(folder)


def parse_duration(duration: str | float | None) -> float | None:
    """Convert `2h`, `1h30m`, `90s` or a plain number to seconds."""
    if duration is None:
        return None
    text = str(duration).lower().replace(" ", "")
    parts = re.findall(_NUMBER_AND_UNIT, text)
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit or "s"] for number, unit in parts)
    unparsed = re.sub(_NUMBER_AND_UNIT, "", text)
    lacks_last_unit = re.search(r"[a-z][\d.]+$", text)  # `1h30` could mean 30 minutes or 30 seconds.
    if not seconds or unparsed or lacks_last_unit:
        raise BadInput(f"--timeout needs a duration such as 2h, 1h30m or 90s, but is {duration!r}")
    return seconds


def _load_space(source: Source, overrides: Overrides, trials: int | None, name: str | None) -> Space:
    changes = as_mapping(overrides)
    if trials is not None:
        changes["sweep.trials"] = trials
    if name is not None:
        changes["sweep.name"] = name
    return load_space(source, changes)


def _require_buildable_starts(space: Space, folder: "SweepFolder") -> None:
    """Refuse a new sweep if a point of `sweep.start_from` cannot be built. A sweep that has trials may continue."""
    from sortsweep.search.study import read_trials

    problems = space.unbuildable_starts()
    if problems and not read_trials(folder.path):
        raise BadInput("\n".join(problems))


def _find_warm_start(
    from_sweep: StrPath | None,
    folder: "SweepFolder",
    space: Space,
    fingerprint: dict[str, str],
    runs: RunsFolder,
    listener: Listener,
) -> "WarmStart | None":
    """What the sweep in `folder` takes from `from_sweep`, or None if that names no other sweep."""
    from sortsweep.search.ranking import rank_trials
    from sortsweep.search.sweep_folder import SweepFolder
    from sortsweep.search.warm_start import warm_start_from

    if from_sweep is None:
        return None
    earlier_sweep = SweepFolder.find(runs, from_sweep)
    if earlier_sweep == folder:
        return None
    ranked = rank_trials(earlier_sweep.trials(), earlier_sweep.space.sweep.objectives)
    warm_start = warm_start_from(ranked, space)
    if earlier_sweep.changed_inputs(fingerprint):
        warm_start = replace(warm_start, known=[])
    listener.say(
        f"Starting from the sweep {earlier_sweep.name}: its {len(warm_start.starts)} best points are tried first, "
        f"and the sampler knows {len(warm_start.known)} more of its results."
    )
    return warm_start


def _store_space(
    folder: "SweepFolder", space: Space, *, source: Source, overrides: Overrides, runs: StrPath, has_live_code: bool
) -> None:
    """Store `space` as the sweep's, or refuse if the sweep has trials of a different one.

    The keyword arguments are the caller's, from which a refusal builds the commands that it suggests.
    """
    from sortsweep.search.sweep_folder import LostSpace

    # No command can pass a mapping or a live object, so their callers are advised in Python.
    file = source if isinstance(source, str | PathLike) and not has_live_code else None
    try:
        differences = folder.adopt(space)
    except LostSpace:
        raise BadInput(
            f"{folder.space_file} is missing or damaged, and the sweep's trials are not of this space. "
            "To continue the sweep, run `sortsweep tune` on its original file. To start a new sweep of this space:\n"
            f"  {_new_sweep_advice(folder, file, overrides, runs, warm_start=False)}"
        ) from None
    if differences:
        lines = [
            f"the sweep {folder.name!r} was run with a different space:",
            *(f"  {difference}" for difference in differences),
            "To continue the old sweep:",
            f"  {_continue_advice(folder, file, runs)}",
            "To start a new sweep from the old one's results:",
            f"  {_new_sweep_advice(folder, file, overrides, runs, warm_start=True)}",
        ]
        raise BadInput("\n".join(lines))


def _continue_advice(folder: "SweepFolder", file: Source | None, runs: StrPath) -> str:
    """How to resume a sweep from its stored space, which holds the code as it was."""
    space_file = format_path(folder.space_file)
    if file is not None:
        return format_command("tune", space_file, runs=runs)
    runs_argument = "" if str(runs) == DEFAULT_RUNS else f", runs={str(runs)!r}"
    return f"sortsweep.tune({space_file!r}{runs_argument})"


def _new_sweep_advice(
    folder: "SweepFolder", file: Source | None, overrides: Overrides, runs: StrPath, *, warm_start: bool
) -> str:
    """How to run the space under a name that is free: a command for a file, and otherwise the arguments."""
    names = (f"{folder.name}-{number}" for number in itertools.count(2))
    free_name = next(name for name in names if not folder.path.with_name(name).exists())
    if file is None:
        if warm_start:
            return f"pass name={free_name!r} and from_sweep={folder.name!r}, as --name and --from do"
        return f"pass name={free_name!r}"

    options = []
    for key, value in as_mapping(overrides).items():
        options += ["--set", f"{key}={json.dumps(value)}"]
    options += ["--name", free_name]
    if warm_start:
        options += ["--from", folder.name]
    return format_command("tune", file, *options, runs=runs)


def _announce(name: str, space: Space, study: "Study", examples: Sequence[Recipe], listener: Listener) -> None:
    """Say how many trials are left, and roughly what they cost."""
    finished = sum(trial.state != "running" for trial in study.trials.values())
    remaining = space.possible_trials - finished
    if remaining <= 0:
        return
    trials = f"{remaining} of {space.possible_trials} trials left" if finished else format_count(remaining, "trial")
    cost = describe_cost(expected_cost(examples, remaining))
    listener.say(f"Sweep {name}: {trials}, about {cost}.")


def _run_search(
    session: "Session", folder: "SweepFolder", space: Space, study: "Study", examples: Sequence[Recipe]
) -> None:
    """Run jobs until none is left or the time is up. `best.yaml` is updated whenever a job ends."""
    from sortsweep.search.proposers import SearchProposer

    def write_best() -> None:
        folder.write_best(list(study.trials.values()))

    has_warned = False

    def can_build(recipe: Recipe) -> bool:
        nonlocal has_warned
        problem = recipe.preset.build_problem()
        if problem is not None and not has_warned:
            session.listener.warn(f"{preflight.SKIPPED_POINTS} {problem}")
            has_warned = True
        return problem is None

    proposer = SearchProposer(space, study, folder.warm_start(), can_build)
    session.run(proposer, space.sweep, examples, folder.name, write_best)
    write_best()  # Also when there was no job left to run.


def _explain_ending(trials: Sequence["Trial"], space: Space, timed_out: bool, listener: Listener) -> None:
    """Say why the sweep stopped early, if it did. Raises an error if every trial failed."""
    if timed_out:
        listener.say("Time is up. Unfinished trials are saved, and the same command resumes them.")
    elif len(trials) < space.trials:
        listener.say(f"The space is used up: all of its {len(trials)} distinct trainings have been tried.")
    if trials and all(trial.state == "failed" for trial in trials):
        reason = trials[0].first_job.reason
        raise SortsweepError(f"every trial failed: {reason}. Fix the cause, then add --retry-failed")
