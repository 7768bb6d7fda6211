"""`reproduce`: the paper's experiments and figures."""

from itertools import chain

from sortsweep.config.overrides import Overrides
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.listener import Listener
from sortsweep.paper.experiments import Arm, Experiments
from sortsweep.paper.findings import figures, findings
from sortsweep.results import ReproduceResult
from sortsweep.runner.preflight import describe_cost, expected_cost
from sortsweep.runner.session import Session
from sortsweep.search.baselines import validation_accuracy
from sortsweep.search.trial import Job, Proposal
from sortsweep.store.windows import FolderStore
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state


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
    """`overrides` change the recipe of which every experiment is a variation. Resumes if run again."""
    experiments, runs_folder, listener = Experiments(scale, overrides), RunsFolder.at(runs), listener or Listener()
    session = Session(runs_folder, listener, address, tracking_uri, retry_failed)
    name = f"{scale}-{files.digest(experiments.base.to_dict())[:6]}" if overrides else scale
    folder, searches = runs_folder.reproductions / name, experiments.rate_search()
    first = [*experiments.figures(), *chain(*searches.values())]

    def second(tuned: dict[Arm, Recipe]) -> list[Proposal]:
        return list(chain(*experiments.schedules(tuned).values(), *experiments.ablation(tuned).values()))

    def trials(*proposals: Proposal) -> list[Job]:
        return [next(trial for trial in finished if trial.proposal == proposal) for proposal in proposals]

    runs_folder.create()
    with files.exclusive_lock(folder, f"the reproduction {name!r}"):
        listener.log_to(folder / "sweep.log")
        planned = [proposal.recipe for proposal in first + second(experiments.arms())]
        cost = describe_cost(expected_cost(planned, len(planned)))
        listener.say(f"Reproducing at {scale} scale: {len(planned)} trainings, {cost}.")
        with session, session.open(folder, f"sortsweep/reproduce/{name}"):
            finished = session.run_list(first, Sweep(), "figures and rates")
            tuned = {arm: max(trials(*search), key=validation_accuracy).recipe for arm, search in searches.items()}
            finished += session.run_list(second(tuned), Sweep(), "seeds")
            result = findings(experiments, tuned, trials)
            pictures = figures(experiments, trials, result, FolderStore(runs_folder.windows))
            for file_name, content in pictures.items():
                files.write(folder / file_name, content)
            files.write_json(folder / "results.json", result)
            session.attachments = lambda: pictures | {"results.json": (folder / "results.json").read_bytes()}
    return {**result, "figures": {file_name.removesuffix(".png"): str(folder / file_name) for file_name in pictures}}
