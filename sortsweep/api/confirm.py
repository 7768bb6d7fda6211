"""`confirm`: test whether a sweep's winner is more than luck, and better than its baselines."""

from sortsweep.api.in_notebook import shown_in_notebook
from sortsweep.config import dotted_keys
from sortsweep.config.loading import load_space
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import Confirmation
from sortsweep.runner import preflight
from sortsweep.runner.confirmation import confirm_leaders
from sortsweep.runner.publishing import attachments, publish
from sortsweep.runner.session import Session
from sortsweep.search import ranking
from sortsweep.search.study import read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.usercode import installed
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.formatting import format_count
from sortsweep.utils.process import restore_process_state

_MOST_RACE_SEEDS = 1000
"""The largest value of `sweep.seeds`. A race counts up from the recipe's seed, and the fresh seeds follow its last."""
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
    address: str | None = None,
    tracking_uri: str | None = None,
    retry_failed: bool = False,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> Confirmation:
    """Train a sweep's best trials again on fresh seeds, and compare the winner with its baselines.

    The best score of a search is partly luck, so the winner is chosen again on seeds that the search did not use.
    The baselines are the control, which has no curriculum and a tuned learning rate, and a plain curriculum: the
    paper's schedule on the paper's task, and even steps on any other. A task with datasets also gets the other two
    orders of its examples. A baseline gets seeds only until its verdict is clear. Afterwards `best` and `status` rank
    the confirmed trials by their fresh seeds. Calling `confirm` again resumes it.

    Example:
        >>> confirmation = sortsweep.confirm("lambda", top=3, seeds=5)
        >>> for line in confirmation["verdicts"]:
        ...     print(line)

    Args:
        sweep: The sweep's name, or the file that it was started from.
        overrides: Changes to how the jobs run, as values by dotted key or as `key=value` strings. The keys may be
            `sweep.parallel`, `sweep.resources`, `sweep.max_disk` and `sweep.stall_seconds`. They are not stored.
        top: How many of the best trials to train again, from 1 to 1000.
        seeds: The most fresh seeds that a trial or a baseline gets, from 1 to 1000.
        all_seeds: Whether each trial and baseline gets all those seeds, even if fewer would give a clear verdict.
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
    settings = _with_resources(folder, overrides)
    session = Session(runs_folder, listener, address=address, tracking_uri=tracking_uri, retry_failed=retry_failed)

    with folder.lock():
        # `folder.trials()` would rank by an earlier confirmation, but the leaders are those of the search alone.
        trials = read_trials(folder.path)
        folder.update_file_paths(trials)
        leaders = ranking.rank_trials(trials, folder.space.sweep.objectives)[:top]
        if not leaders:
            raise SortsweepError(f"no trial of {folder.name!r} has finished, so there is nothing to confirm")

        installed.start_afresh()
        changed = folder.changed_inputs(preflight.fingerprint(folder.space.sample(preflight.EXAMPLES)))
        if changed:
            raise BadInput(
                f"{' and '.join(changed)} changed since the sweep {folder.name!r} ran, so its trials cannot be "
                "confirmed. Restore that, or start a new sweep with `tune --name NEW --from OLD`"
            )
        log_file = folder.path / "sweep.log"
        listener.log_to(log_file)
        listener.say(
            f"Confirming the best {format_count(len(leaders), 'trial')} on {'' if all_seeds else 'up to '}"
            f"{format_count(seeds, 'fresh seed')}, beside the winner's baselines. "
            "The control gets a search for its learning rate."
        )
        fresh_seeds = _fresh_seeds(leaders[0].recipe, seeds)
        earlier = folder.confirmation()
        if earlier and earlier["seeds"][0] != fresh_seeds[0]:
            listener.say(
                "The stored confirmation has seeds that a race of `sweep.seeds` could also use. "
                "This one trains on other seeds, and replaces it when it ends."
            )
        with (
            session,
            session.open(
                folder.confirmation_folder, f"{folder.name}/confirm", folder.space.sweep.objectives, log_file=log_file
            ),
        ):
            confirmation = confirm_leaders(
                session, folder, leaders, fresh_seeds, sweep=settings, all_seeds=all_seeds, cost_of=_cost_of
            )
            confirmation["chosen_among"] = [trial.number for trial in trials if trial.state == "complete"]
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


def _fresh_seeds(recipe: Recipe, count: int) -> list[int]:
    """Seeds that no search of the recipe's sweep has used, or will use if it is extended."""
    return [(recipe.seed + _MOST_RACE_SEEDS + offset) % 2**63 for offset in range(count)]


def _cost_of(recipe: Recipe) -> int:
    return recipe.preset.training_flops()
