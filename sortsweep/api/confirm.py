"""`confirm`: test whether a sweep's winner is more than luck, and better than its baselines."""

from collections.abc import Sequence

from sortsweep.api.notebook_progress import shown_in_notebook
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import Confirmation
from sortsweep.runner.confirmation import confirm_leaders
from sortsweep.runner.publishing import attachments, publish
from sortsweep.runner.session import Session
from sortsweep.search import ranking
from sortsweep.search.study import read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state


@shown_in_notebook(closing_lines=lambda result: result["verdicts"])
@restore_process_state()
def confirm(
    sweep: StrPath,
    *,
    top: int = 3,
    seeds: int = 5,
    address: str | None = None,
    tracking_uri: str | None = None,
    retry_failed: bool = False,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> Confirmation:
    """Train a sweep's best trials again on fresh seeds, and compare the winner with its baselines.

    The best score of a search is partly luck, so the winner is chosen again on seeds that the search did not use.
    The baselines are the control, which has no curriculum, and a plain curriculum: the paper's schedule, or even steps
    for a task with named dials. A task with datasets also gets the other two orders of its examples. Afterwards `best`
    and `status` rank the confirmed trials by their fresh seeds. Calling `confirm` again resumes it.

    Example:
        >>> confirmation = sortsweep.confirm("lambda", top=3, seeds=5)
        >>> for line in confirmation["verdicts"]:
        ...     print(line)

    Args:
        sweep: The sweep's name, or the file that it was started from.
        top: How many of the best trials to train again, from 1 to 1000.
        seeds: How many fresh seeds each of those trials and each baseline gets, from 1 to 1000.
        address: The `HOST:PORT` of a Ray cluster to join. The default is `RAY_ADDRESS`, or else a private cluster.
        tracking_uri: Where MLflow logs. The default is `MLFLOW_TRACKING_URI`, or else the runs folder's database.
        retry_failed: Whether to run the confirmation's failed jobs again.
        runs: The runs folder.
        listener: Receives messages and progress. By default, Jupyter shows both, and elsewhere messages go to the
            `sortsweep` logger.

    Returns:
        The number of the `winner`, the `verdicts` as sentences, and the `candidates` with their test scores:
        first the trials, best first, then the control, then the other baselines.

    Raises:
        BadInput: There is no such sweep, or an argument is invalid.
        SortsweepError: The sweep has no complete trial, or a job failed.
    """
    if not (1 <= top <= 1000 and 1 <= seeds <= 1000):
        raise BadInput(f"--top and --seeds must be from 1 to 1000, but are {top} and {seeds}")
    listener = listener or Listener()
    runs_folder = RunsFolder.at(runs)
    folder = SweepFolder.find(runs_folder, sweep)
    session = Session(runs_folder, listener, address=address, tracking_uri=tracking_uri, retry_failed=retry_failed)

    with folder.lock():
        # `folder.trials()` would rank by an earlier confirmation, but the leaders are those of the search alone.
        trials = read_trials(folder.path)
        folder.update_file_paths(trials)
        leaders = ranking.rank_trials(trials, folder.space.sweep.objectives)[:top]
        if not leaders:
            raise SortsweepError(f"no trial of {folder.name!r} has finished, so there is nothing to confirm")

        log_file = folder.path / "sweep.log"
        listener.log_to(log_file)
        listener.say(
            f"Confirming the best {len(leaders)} trials on {seeds} fresh seeds, beside the winner's baselines. "
            "The control gets a search for its learning rate."
        )
        with (
            session,
            session.open(
                folder.confirmation_folder, f"{folder.name}/confirm", folder.space.sweep.objectives, log_file=log_file
            ),
        ):
            confirmation = confirm_leaders(session, folder, leaders, _fresh_seeds(leaders[0], trials, seeds))
            confirmation["chosen_among"] = [trial.number for trial in trials if trial.state == "complete"]
            files.write_json(folder.confirmation_file, confirmation)
            folder.write_best(trials)

    publish(folder, runs_folder, tracking_uri, listener, lambda: attachments(folder, runs_folder))
    return confirmation


def _fresh_seeds(leader: Trial, trials: Sequence[Trial], count: int) -> list[int]:
    """The seeds that follow the search's. A trial's jobs count up from its recipe's seed."""
    most_seeds_used = max(len(trial.jobs) for trial in trials)
    first_seed = leader.recipe.seed + most_seeds_used
    return [(first_seed + offset) % 2**63 for offset in range(count)]
