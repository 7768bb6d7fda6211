"""A sweep's permanent record: an Optuna study in SQLite.

Each attempt at a job is one row, which Optuna calls a trial. A row's user attributes hold the job's `number`, its
`proposal`, its `progress`, and one `window N` entry for each window that finished since the progress was saved.
"""

import re
import shlex
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self, cast

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from sortsweep import upgrade
from sortsweep.config.objective import Objective
from sortsweep.config.ranges import Range
from sortsweep.config.schema import read_recipe
from sortsweep.errors import SortsweepError, describe
from sortsweep.results import TestScores
from sortsweep.search import ranking
from sortsweep.search.distributions import distributions, encode
from sortsweep.search.trial import Job, Proposal, State, Trial
from sortsweep.store.windows import WindowResult
from sortsweep.utils import files, private_apis

FILE_NAME = "study.db"


class Study:
    """The trials and jobs of one sweep. The file is read once, and every change is written to it at once.

    Only the process that holds the sweep's lock may change a study.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / FILE_NAME
        try:
            self._storage = _open_storage(path)
            [stored_study] = self._storage.get_all_studies()
            self._study_id = self._storage.get_study_id_from_name(stored_study.study_name)
            rows = self._storage.get_all_trials(self._study_id, deepcopy=False)
        except Exception as error:
            raise SortsweepError(_explain_unreadable(path, error)) from error
        attributes = stored_study.user_attrs
        files.require_format(attributes.get("format", 1), path)

        self.uid: str = attributes["uid"]
        """Tells this study from an earlier one of the same name."""
        self.objectives: list[str] = attributes["objectives"]
        self.code: str | None = attributes.get("code")
        """The version of the training code that last ran a job."""
        self.jobs: dict[int, Job] = {}
        self.trials: dict[int, Trial] = {}
        self._row_of_job: dict[int, int] = {}
        self._row_count = len(rows)

        # A retry is a later row with the same job number, and replaces the earlier attempt.
        latest_rows = {row.user_attrs["number"]: row for row in rows}
        for row in latest_rows.values():
            self._register(_read_job(row), row.number)

    @classmethod
    def create(cls, folder: Path, name: str, objectives: Sequence[str]) -> Self:
        """Open the study in `folder`, after creating it if there is none."""
        path = folder / FILE_NAME
        if not path.exists():
            with files.atomic_path(path) as scratch:
                storage = _open_storage(scratch, create_tables=True)
                study = new_optuna_study(objectives, storage, name)
                study.set_user_attr("format", files.FORMAT)
                study.set_user_attr("uid", uuid.uuid4().hex[:12])
                study.set_user_attr("objectives", list(objectives))
                private_apis.close_optuna_storage(storage)
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        private_apis.close_optuna_storage(self._storage)

    def trial_of(self, job: Job) -> Trial:
        return self.trials[job.trial_number]

    def set_code(self, code: str) -> None:
        self._storage.set_study_user_attr(self._study_id, "code", code)
        self.code = code

    def add(self, proposal: Proposal, ranges: Mapping[str, Range], retry_of: Job | None = None) -> Job:
        """Record a new running job. This is one transaction, so a kill cannot leave half a job behind."""
        if retry_of is not None:
            number = retry_of.number
        elif proposal.repeats is None:
            number = max(self.trials, default=-1) + 1
        else:
            number = -self._row_count
        # A control has no value for the keys of the schedule, and a stored branch may have left the ranges.
        params = {} if proposal.branch else proposal.params
        row = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=encode(ranges, params),
            distributions=distributions({key: ranges[key] for key in params}),
            user_attrs={"number": number, "proposal": asdict(proposal) | {"recipe": proposal.recipe.to_dict()}},
        )
        self._storage.create_new_trial(self._study_id, row)
        job = Job(number, proposal)
        self._register(job, self._row_count)
        self._row_count += 1
        return job

    def set_keys(self, job: Job, keys: list[str]) -> None:
        """Record the job's window keys. If they have changed, the job starts again from its first window."""
        if keys == job.keys:
            return
        self._save_progress(replace(job, keys=keys, windows=[]))
        job.keys = keys
        job.windows = []

    def add_window(self, job: Job, window: WindowResult) -> None:
        """Record a finished window as an entry of its own, so that the earlier windows are not written again."""
        row_id = self._row_id(job)
        objective = Objective.main(self.objectives)
        if objective.metric in window.metrics:  # A user's loop need not report in every window.
            self._storage.set_trial_intermediate_value(row_id, window.number, objective.value(window.metrics))
        self._storage.set_trial_user_attr(row_id, f"window {window.number}", window.to_dict())
        job.windows.append(window)

    def finish(
        self,
        job: Job,
        state: State,
        *,
        reason: str | None = None,
        diverged: bool = False,
        tests: Sequence[TestScores] = (),
    ) -> None:
        """Record the end of a job. The job in memory changes only once the file has, in case the disk is full."""
        finished = replace(job, state=state, reason=reason, diverged=diverged, tests=list(tests))
        self._save_progress(finished)
        values = ranking.reported_values(finished, self.objectives)
        self._storage.set_trial_state_values(self._row_id(job), optuna_state(finished), values)
        job.reason = reason
        job.diverged = diverged
        job.tests = finished.tests
        job.state = state

    def _register(self, job: Job, row_number: int) -> None:
        """Put a job into `jobs` and into its trial, in place of an earlier attempt if there is one."""
        earlier_attempt = self.jobs.get(job.number)
        self.jobs[job.number] = job
        self._row_of_job[job.number] = row_number
        trial = self.trials.setdefault(job.trial_number, Trial(jobs=[]))
        if earlier_attempt is None:
            trial.jobs.append(job)
        else:
            trial.jobs[trial.jobs.index(earlier_attempt)] = job

    def _row_id(self, job: Job) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, self._row_of_job[job.number])

    def _save_progress(self, job: Job) -> None:
        progress = {
            "keys": job.keys,
            "windows": [window.to_dict() for window in job.windows],
            "tests": job.tests,
            "reason": job.reason,
            "diverged": job.diverged,
        }
        self._storage.set_trial_user_attr(self._row_id(job), "progress", progress)


def read_trials(folder: Path) -> list[Trial]:
    """The trials of the study in `folder`, or none if it has no study."""
    if not (folder / FILE_NAME).exists():
        return []
    with Study(folder) as study:
        return list(study.trials.values())


def new_optuna_study(
    objectives: Sequence[str], storage: RDBStorage | None = None, name: str | None = None
) -> optuna.Study:
    """Create an Optuna study without the log line that Optuna prints for it."""
    directions = [Objective(objective).direction for objective in objectives]
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(storage=storage, study_name=name, directions=directions)
    finally:
        optuna.logging.set_verbosity(verbosity)


def optuna_state(job: Job) -> TrialState:
    """A job that diverged is complete for Optuna, with a bad score, because samplers ignore failed trials."""
    if job.state == "failed":
        return TrialState.COMPLETE if job.diverged else TrialState.FAIL
    return TrialState[job.state.upper()]


def _open_storage(path: Path, create_tables: bool = False) -> RDBStorage:
    return RDBStorage(files.sqlite_uri(path), {"connect_args": {"timeout": 60}}, skip_table_creation=not create_tables)


def _explain_unreadable(path: Path, error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    # The last pattern is a file that holds no study, or several.
    if not re.search("malformed|not a database|no such table|values to unpack", str(error)):
        return f"{path} cannot be opened: {describe(error)}"
    move_aside = shlex.join(["mv", str(path), f"{path}.damaged"])
    return (
        f"{path} is damaged ({describe(error)}). Restore it from a copy. Or move it aside and repeat the command "
        f"that made it, which reuses the stored windows:\n  {move_aside}"
    )


def _read_job(row: FrozenTrial) -> Job:
    stored_proposal = upgrade.proposal(row.user_attrs["proposal"])
    stored_proposal["recipe"] = read_recipe(stored_proposal["recipe"])
    progress = row.user_attrs.get("progress", {})
    diverged = progress.get("diverged", False)
    states: dict[TrialState, State] = {
        TrialState.COMPLETE: "failed" if diverged else "complete",
        TrialState.PRUNED: "pruned",
        TrialState.FAIL: "failed",
    }
    return Job(
        number=row.user_attrs["number"],
        proposal=Proposal(**stored_proposal),
        state=states.get(row.state, "running"),
        keys=progress.get("keys", []),
        windows=_read_windows(row.user_attrs),
        tests=[cast(TestScores, upgrade.with_dials(scores)) for scores in progress.get("tests", [])],
        reason=progress.get("reason"),
        diverged=diverged,
    )


def _read_windows(attributes: Mapping[str, Any]) -> list[WindowResult]:
    """The windows in a row's saved progress, followed by those that finished after it was saved."""
    progress = attributes.get("progress", {})
    windows = list(progress.get("windows", []))
    keys = progress.get("keys", [])
    for number in range(len(windows) + 1, len(keys)):
        entry = attributes.get(f"window {number}")
        # An entry with another key is left over from before the job started again.
        if entry is None or entry["key"] != keys[number]:
            break
        windows.append(entry)
    return [WindowResult.from_dict(window) for window in windows]
