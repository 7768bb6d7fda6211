"""`confirm`: test whether a curriculum is better than none, and measure the compute that it saves."""

from sortsweep.api.in_notebook import shown_in_notebook
from sortsweep.config import dotted_keys
from sortsweep.config.loading import load_space
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.config.schema import Sweep
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import Confirmation
from sortsweep.runner import preflight
from sortsweep.runner.publishing import attachments, publish
from sortsweep.runner.session import Session
from sortsweep.search.confirmation import Comparison
from sortsweep.search.study import read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Proposal
from sortsweep.usercode import installed
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.formatting import format_count
from sortsweep.utils.process import restore_process_state

_RESOURCE_KEYS = ("sweep.parallel", "sweep.resources", "sweep.max_disk", "sweep.stall_seconds")


@shown_in_notebook(closing_lines=lambda result: result["verdicts"])
@restore_process_state()
def confirm(
    sweep: StrPath,
    overrides: Overrides = None,
    *,
    top: int = 3,
    seeds: int = 5,
    all_seeds: bool = False,
    scale: float = 1,
    address: str | None = None,
    tracking_uri: str | None = None,
    retry_failed: bool = False,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> Confirmation:
    """Tune a sweep's best schedule and its best control alike, and compare them on fresh seeds.

    A control holds its dials constant. Both sides get the same budget and the same search for a learning rate. If the
    schedule is ahead, it is trained again at shorter lengths, to measure the compute that it saves. Afterwards `best`
    gives the side that won on validation. Calling `confirm` again resumes it.

    Example:
        >>> confirmation = sortsweep.confirm("lambda", top=3, seeds=5)
        >>> for line in confirmation["verdicts"]:
        ...     print(line)

    Args:
        sweep: The sweep's name, or the file that it was started from.
        overrides: Changes to how the jobs run, as values by dotted key or as `key=value` strings. The keys may be
            `sweep.parallel`, `sweep.resources`, `sweep.max_disk` and `sweep.stall_seconds`. They are not stored.
        top: Among how many of the best schedules to choose, from 1 to 1000.
        seeds: The number of fresh seeds on which the two sides are compared, from 1 to 1000.
        all_seeds: Whether the other schedules and the plain baselines get all those seeds too, and not a fifth.
        scale: Compare the sides at this multiple of their length. `best` then gives the recipe at that length.
        address: The `HOST:PORT` of a Ray cluster to join. The default is `RAY_ADDRESS`, or else a private cluster.
        tracking_uri: Where MLflow logs. The default is `MLFLOW_TRACKING_URI`, or else the runs folder's database.
        retry_failed: Whether to run the confirmation's failed jobs again.
        runs: The runs folder.
        listener: Receives messages and progress. By default, Jupyter shows both, and elsewhere messages go to the
            `sortsweep` logger.

    Returns:
        Whether the better side `uses_curriculum`, the `saving`, the `verdicts` as sentences, and the `candidates`
        with their test scores: first the trials, best first, then the control, then the other baselines.

    Raises:
        BadInput: There is no such sweep, or an argument is invalid.
        SortsweepError: The sweep has no complete trial, or a job failed.
    """
    if not (1 <= top <= 1000 and 1 <= seeds <= 1000):
        raise BadInput(f"--top and --seeds must be from 1 to 1000, but are {top} and {seeds}")
    if not 0 < scale <= 1000:
        raise BadInput(f"--scale must be above 0 and at most 1000, but is {scale}")
    listener = listener or Listener()
    runs_folder = RunsFolder.at(runs)
    folder = SweepFolder.find(runs_folder, sweep)
    settings = _with_resources(folder, overrides)
    session = Session(runs_folder, listener, address=address, tracking_uri=tracking_uri, retry_failed=retry_failed)

    with folder.lock():
        # `folder.trials()` would rank by an earlier confirmation, but the leaders are those of the search alone.
        trials = read_trials(folder.path)
        folder.update_file_paths(trials)
        if not any(trial.state == "complete" for trial in trials):
            raise SortsweepError(f"no trial of {folder.name!r} has finished, so there is nothing to confirm")

        installed.start_afresh()
        space = preflight.with_counted_flops(folder.space)
        examples = space.sample(preflight.EXAMPLES)
        preflight.check_code(examples, space.sweep.objectives)
        changed = folder.changed_inputs(preflight.fingerprint(examples))
        if changed:
            raise BadInput(
                f"{' and '.join(changed)} changed since the sweep {folder.name!r} ran, so its trials cannot be "
                "confirmed. Restore that, or start a new sweep with `tune --name NEW --from OLD`"
            )
        log_file = folder.path / "sweep.log"
        listener.log_to(log_file)
        listener.say(
            f"Tuning the best schedule and the best control, to compare them on {format_count(seeds, 'fresh seed')}."
        )

        def run(proposals: list[Proposal], label: str) -> list[Job]:
            return session.run_list(proposals, settings, label)

        with (
            session,
            session.open(
                folder.confirmation_folder, f"{folder.name}/confirm", folder.space.sweep.objectives, log_file=log_file
            ),
        ):
            confirmation = Comparison(space, trials, run, seeds, all_seeds, scale).confirm(folder.name, top)
            files.write_json(folder.confirmation_file, confirmation)
            folder.write_best(trials)

    publish(folder, runs_folder, tracking_uri, listener, lambda: attachments(folder, runs_folder))
    return confirmation


def _with_resources(folder: SweepFolder, overrides: Overrides) -> Sweep:
    """The sweep's settings after the overrides, which may change only how the jobs run."""
    values = dotted_keys.flatten(as_mapping(overrides))
    if not values:
        return folder.space.sweep
    for key in values:
        if not any(dotted_keys.is_within(key, allowed) for allowed in _RESOURCE_KEYS):
            raise BadInput(
                f"confirm cannot set {key}. It trains the trials as the sweep did, so --set takes only "
                f"{', '.join(_RESOURCE_KEYS)}. To confirm a changed recipe, write it with `sortsweep best -o FILE`, "
                "run `sortsweep tune FILE --set KEY=VALUE`, and confirm that sweep"
            )
    return load_space(folder.space_file, values).sweep
