"""`tune`: run, resume or extend a sweep."""

import itertools
import json
import re
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from sortsweep.config.loading import Source, load_space
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import Status, Tree
from sortsweep.runner.preflight import EXAMPLES, check_code, check_memory, describe_cost, expected_cost
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.formatting import format_command, format_path
from sortsweep.utils.process import restore_process_state

if TYPE_CHECKING:
    from sortsweep.search.sweep_folder import SweepFolder

_UNITS = {"d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1}


def parse_duration(duration: str | float | None) -> float | None:
    """Seconds, from `2h`, `1h30m`, `90s` or a number of seconds."""
    if duration is None:
        return None
    text, part = str(duration).lower().replace(" ", ""), r"(\d+(?:\.\d+)?)(min|[dhms]|$)"
    seconds = sum(float(number) * _UNITS[unit or "s"] for number, unit in re.findall(part, text))
    if not seconds or re.sub(part, "", text) or re.search(r"[a-z][\d.]+$", text):
        raise BadInput(f"--timeout needs a duration such as 2h, 1h30m or 90s, but is {duration!r}")
    return seconds


@restore_process_state()
def tune(
    space: Source,
    overrides: Overrides = None,
    *,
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
    """Bring the sweep to `trials` trials in all, and return its `status`. `callbacks` are Ray Tune's."""
    listener = listener or Listener()
    options = {key: value for key, value in {"sweep.trials": trials, "sweep.name": name}.items() if value is not None}
    loaded = load_space(space, as_mapping(overrides) | options)
    seconds, runs_folder, examples = parse_duration(timeout), RunsFolder.at(runs), loaded.sample(EXAMPLES)
    for warning in loaded.warnings:
        listener.warn(warning)
    check_code(examples, loaded.sweep.objectives)

    # Imported only now, so that a bad file is refused at once.
    from sortsweep.runner.session import Session
    from sortsweep.runner.status import sweep_status
    from sortsweep.search import ranking
    from sortsweep.search.proposers import SearchProposer
    from sortsweep.search.study import read_trials
    from sortsweep.search.sweep_folder import LostSpace, SweepFolder
    from sortsweep.search.warm_start import warm_start_from

    session = Session(runs_folder, listener, address, tracking_uri, retry_failed, seconds, reuse, callbacks)
    if not session.address:
        check_memory(examples)
    folder = SweepFolder(runs_folder.sweeps / str(loaded.sweep.name))
    if (unbuildable := loaded.unbuildable_starts()) and not read_trials(folder.path):  # a sweep that has begun goes on
        raise BadInput("\n".join(unbuildable))
    earlier = None
    if from_sweep is not None and (old := SweepFolder.find(runs_folder, from_sweep)) != folder:
        earlier = warm_start_from(ranking.rank_trials(old.trials(), old.space.sweep.objectives), loaded)
        listener.say(
            f"From {old.name}: its {len(earlier.starts)} best points come first, "
            f"and the sampler knows {len(earlier.known)} more of its results."
        )
    runs_folder.create()
    with folder.lock():
        try:
            changes = folder.adopt(loaded)
        except LostSpace:
            changes = None
        if changes != []:
            raise BadInput(_refusal(folder, changes, space, as_mapping(overrides), runs))
        listener.log_to(folder.path / "sweep.log")
        with session, session.open_sweep(folder) as study:
            folder.update_file_paths(list(known := study.trials.values()))
            finished = sum(trial.state != "running" for trial in known)
            if (left := loaded.possible_trials - finished) > 0:
                so_far, cost = f" ({finished} already finished)" if finished else "", expected_cost(examples, left)
                listener.say(f"Sweep {folder.name}: {left} trials{so_far}, about {describe_cost(cost)}.")
            if earlier is not None:
                folder.save_warm_start(earlier)
            proposer = SearchProposer(loaded, study, folder.warm_start())
            session.run(proposer, loaded.sweep, examples, folder.name, lambda: folder.write_best(list(known)))
            folder.write_best(list(known))
    if session.timed_out:
        listener.say("Time is up. Unfinished trials are saved: the same command goes on with them.")
    elif len(known) < loaded.trials:
        listener.say(f"The space is used up: it holds no training beyond the {len(known)} that were tried.")
    if known and all(trial.state == "failed" for trial in known):
        raise SortsweepError(
            f"every trial failed: {next(iter(known)).first_job.reason}. Mend the cause, then add --retry-failed"
        )
    return sweep_status(folder)


def _refusal(folder: "SweepFolder", changes: list[str] | None, space: Source, sets: Tree, runs: StrPath) -> str:
    names = (f"{folder.name}-{number}" for number in itertools.count(2))
    free = next(name for name in names if not folder.path.with_name(name).exists())
    origin = [] if changes is None else ["--from", folder.name]
    new = f"pass name={free!r}" + (f" and from_sweep={folder.name!r}, as --name and --from do" if origin else "")
    if isinstance(space, str | PathLike):
        options = [word for key, value in sets.items() for word in ("--set", f"{key}={json.dumps(value)}")]
        new = format_command("tune", space, *options, "--name", free, *origin, runs=runs)
    if changes is None:
        return (
            f"{folder.space_file} is missing or damaged, and the sweep's trials are not of this space. "
            f"Its original file goes on with it. To start this one beside it:\n  {new}"
        )
    lines = [
        f"the sweep {folder.name!r} was run with a different space:",
        *(f"  {change}" for change in changes),
        "To go on with the old sweep:",
        f"  {format_command('tune', format_path(folder.space_file), runs=runs)}",
        "To start the new one beside it, from the old one's results:",
        f"  {new}",
    ]
    return "\n".join(lines)
