"""`reproduce`: run the paper's experiments, and draw its figures.

The jobs run in two rounds. The first trains the models of the figures, and tries each arm at several learning rates.
An *arm* is one schedule at one budget. Further rates follow, until each arm's best has a worse one on each side. The
second round trains the arms at their best rates, and the ablation, on several seeds.
"""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from sortsweep.api.in_notebook import shown_in_notebook
from sortsweep.config.overrides import Overrides
from sortsweep.config.schema import Sweep
from sortsweep.listener import Listener
from sortsweep.results import Findings, ReproduceResult
from sortsweep.runner.preflight import describe_cost, expected_cost
from sortsweep.runner.session import Session
from sortsweep.search.rate_search import RateSearch, finish_searches
from sortsweep.search.trial import Job, Proposal
from sortsweep.sorting.experiments import Arm, Experiments, tuned_arms
from sortsweep.sorting.findings import figures, findings
from sortsweep.sorting.schema import SortingRecipe
from sortsweep.store.windows import FolderStore
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state

_RESULTS_FILE = "results.json"


@shown_in_notebook(closing_lines=lambda result: result["verdicts"])
@restore_process_state()
def reproduce(
    scale: str = "cpu",
    overrides: Overrides = None,
    *,
    address: str | None = None,
    tracking_uri: str | None = None,
    retry_failed: bool = False,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> ReproduceResult:
    """Run the paper's experiments and an ablation, and draw the paper's figures 2, 4, 5 and 6.

    The figures and `results.json` are written under `reproduce/` in the runs folder. Calling `reproduce` again
    resumes it.

    Args:
        scale: `paper` trains the paper's own models, which need GPUs. `cpu` trains small ones, and also compares two
            schedules with a tuned control.
        overrides: Changes to the base recipe, as values by dotted key or as `key=value` strings. Every experiment is
            a variation of that recipe.
        address: The `HOST:PORT` of a Ray cluster to join. The default is `RAY_ADDRESS`, or else a private cluster.
        tracking_uri: Where MLflow logs. The default is `MLFLOW_TRACKING_URI`, or else the runs folder's database.
        retry_failed: Whether to run failed jobs again.
        runs: The runs folder.
        listener: Receives messages and progress. By default, Jupyter shows both, and elsewhere messages go to the
            `sortsweep` logger.

    Returns:
        The accuracies `by_lambda` beside the published ones, the results of the `ablation` and of the `schedules`,
        the `verdicts` as sentences, and the paths of the `figures` by name.

    Raises:
        BadInput: The scale is unknown, or an override is invalid.
        SortsweepError: A job failed, or a model that a figure needs diverged.
    """
    listener = listener or Listener()
    experiments = Experiments(scale, overrides)
    runs_folder = RunsFolder.at(runs)
    session = Session(runs_folder, listener, address=address, tracking_uri=tracking_uri, retry_failed=retry_failed)
    name = scale
    if overrides:  # A changed recipe gets a folder and an MLflow experiment of its own.
        name = f"{scale}-{files.digest(experiments.base.to_dict())[:6]}"
    folder = runs_folder.reproductions / name
    searches = experiments.rate_searches()
    first_round = list(chain(experiments.figures(), *(search.ask() for search in searches.values())))

    runs_folder.create()
    with files.lock_folder(folder, f"the reproduction {name!r}"):
        listener.log_to(folder / "sweep.log")
        _announce(experiments, first_round, listener)
        with session, session.open(folder, f"sortsweep/reproduce/{name}"):
            jobs = session.run_list(first_round, Sweep(), "figures and rates")
            for search in searches.values():
                search.tell(jobs)
            finish_searches(list(searches.values()), lambda rates: session.run_list(rates, Sweep(), "further rates"))
            jobs += session.run_list(_second_round(experiments, tuned_arms(searches)), Sweep(), "seeds")

            result, pictures = _analyse(experiments, searches, jobs, runs_folder)
            _write_results(folder, result, pictures)
            session.attachments = lambda: pictures | {_RESULTS_FILE: (folder / _RESULTS_FILE).read_bytes()}

    figure_paths = {file_name.removesuffix(".png"): str(folder / file_name) for file_name in pictures}
    return {**result, "figures": figure_paths}


def _second_round(experiments: Experiments, arms: dict[Arm, SortingRecipe]) -> list[Proposal]:
    schedules = experiments.schedules(arms).values()
    ablation = experiments.ablation(arms).values()
    return list(chain(*schedules, *ablation))


def _announce(experiments: Experiments, first_round: list[Proposal], listener: Listener) -> None:
    """Say what both rounds will cost. The learning rates are not tuned yet, but they do not affect the cost."""
    proposals = first_round + _second_round(experiments, experiments.arms())
    recipes = [proposal.recipe for proposal in proposals]
    cost = describe_cost(expected_cost(recipes, len(recipes)))
    listener.say(f"Reproducing at {experiments.name} scale: {len(recipes)} trainings, {cost}.")
    if experiments.arms():
        listener.say("A schedule whose best learning rate is the lowest or the highest tried gets a few more.")


def _analyse(
    experiments: Experiments, searches: Mapping[Arm, RateSearch], jobs: list[Job], runs: RunsFolder
) -> tuple[Findings, dict[str, bytes]]:
    """The findings, and the figures as PNG by file name."""

    def jobs_of(*proposals: Proposal) -> list[Job]:
        return [_job_of(proposal, jobs) for proposal in proposals]

    result = findings(experiments, searches, jobs_of)
    pictures = figures(experiments, jobs_of, result, FolderStore(runs.windows))
    return result, pictures


def _job_of(proposal: Proposal, jobs: list[Job]) -> Job:
    return next(job for job in jobs if job.proposal == proposal)


def _write_results(folder: Path, result: Findings, pictures: Mapping[str, bytes]) -> None:
    for file_name, content in pictures.items():
        files.write(folder / file_name, content)
    files.write_json(folder / _RESULTS_FILE, result)
