"""`tune`: run, resume or extend a sweep."""

import itertools
import json
import re
from os import PathLike
from typing import TYPE_CHECKING, Any

from sortsweep.api.checking import (
    EXAMPLES,
    check_code,
    check_memory,
    describe_cost,
    expected_cost,
    trial_count,
)
from sortsweep.config.loading import Source, load_space
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.config.words import show_command, show_path
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.files import exclusively
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.listener import Listener

if TYPE_CHECKING:
    from sortsweep.sweep.folder import SweepFolder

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
) -> dict[str, Any]:
    """Bring the sweep to `trials` trials in all, and return its `status`."""
    listener = listener or Listener()
    options = {key: value for key, value in {"sweep.trials": trials, "sweep.name": name}.items() if value is not None}
    loaded = load_space(space, as_mapping(overrides) | options)
    seconds, runs_folder, examples = parse_duration(timeout), RunsFolder.at(runs), loaded.sample(EXAMPLES)
    for warning in loaded.warnings:
        listener.warn(warning)
    check_code(examples)

    # Imported only now, so that a bad file is refused at once.
    from sortsweep.api.results import sweep_status
    from sortsweep.sweep.cluster import check_address
    from sortsweep.sweep.folder import SweepFolder
    from sortsweep.sweep.proposers import SearchProposer
    from sortsweep.sweep.session import Session
    from sortsweep.tracking.database import chosen_uri

    check_address(address) if address else check_memory(examples)
    runs_folder.create()
    folder = SweepFolder(runs_folder.sweeps / str(loaded.sweep.name))
    with exclusively(folder.path, f"the sweep {folder.name!r}"):
        if changes := folder.adopt(loaded):
            raise BadInput(_refusal(folder, changes, space, as_mapping(overrides), runs))
        listener.log_to(folder.path / "sweep.log")
        session = Session(
            runs_folder, listener, address, chosen_uri(tracking_uri, runs_folder), seconds, reuse, retry_failed
        )
        with session, session.open(folder.path, folder.name, loaded.sweep.objectives) as ledger:
            known = ledger.study.trials.values()
            ledger.attachments = lambda: folder.attachments(list(known))
            finished = sum(trial.state != "running" for trial in known)
            if (left := trial_count(loaded) - finished) > 0:
                so_far = f" ({finished} already finished)" if finished else ""
                listener.say(
                    f"Sweep {folder.name}: {left} trials{so_far}, about {describe_cost(expected_cost(examples, left))}."
                )
            proposer = SearchProposer(loaded, ledger.study)
            session.run(
                ledger,
                proposer,
                loaded.sweep,
                examples,
                folder.name,
                lambda _: folder.write_best(list(known)),
            )
            folder.write_best(list(known))
    if session.timed_out:
        listener.say("Time is up. Unfinished trials are saved: the same command goes on with them.")
    elif len(known) < loaded.trials:
        listener.say(f"The space is used up: all {len(known)} points that can be built have been tried.")
    if known and all(trial.state == "failed" for trial in known):
        raise SortsweepError(f"every trial failed: {next(iter(known)).reason}. Mend the cause, then add --retry-failed")
    return sweep_status(folder)


def _refusal(folder: "SweepFolder", changes: list[str], space: Source, sets: dict[str, Any], runs: StrPath) -> str:
    names = (f"{folder.name}-{number}" for number in itertools.count(2))
    free = next(name for name in names if not folder.path.with_name(name).exists())
    new = f"pass name={free!r}"
    if isinstance(space, str | PathLike):
        options = [word for key, value in sets.items() for word in ("--set", f"{key}={json.dumps(value)}")]
        new = show_command("tune", space, *options, "--name", free, runs=runs)
    lines = [
        f"the sweep {folder.name!r} was run with a different space:",
        *(f"  {change}" for change in changes),
        "To go on with the old sweep:",
        f"  {show_command('tune', show_path(folder.space_file), runs=runs)}",
        "To start the new one beside it:",
        f"  {new}",
    ]
    return "\n".join(lines)
