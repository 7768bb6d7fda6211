"""The record of a sweep: Optuna's study in SQLite."""

import re
import shlex
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from sortsweep.config.ranges import Range
from sortsweep.config.schema import COSTS, Recipe
from sortsweep.errors import SortsweepError, describe
from sortsweep.search import ranking
from sortsweep.search.distributions import distributions, encode
from sortsweep.search.trial import Proposal, State, Trial
from sortsweep.store.windows import WindowResult
from sortsweep.utils import files
from sortsweep.utils.files import sqlite_uri

FILE_NAME = "study.db"


def new_study(objectives: Sequence[str], storage: RDBStorage | None = None, name: str | None = None) -> optuna.Study:
    """Without Optuna's announcement of it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(storage=storage, study_name=name, directions=[*map(ranking.direction, objectives)])
    finally:
        optuna.logging.set_verbosity(verbosity)


def optuna_state(trial: Trial) -> TrialState:
    if trial.state == "failed":
        return TrialState.COMPLETE if trial.diverged else TrialState.FAIL
    return TrialState[trial.state.upper()]


def _storage(path: Path, exists: bool = True) -> RDBStorage:
    return RDBStorage(sqlite_uri(path), {"connect_args": {"timeout": 60}}, skip_table_creation=exists)


class Study:
    """It is read once, and then kept current by the one driver that holds the sweep's lock.

    `jobs` are the `trials` and their repeats on other seeds. Each attempt at a job is one of Optuna's trials.
    """

    def __init__(self, folder: Path) -> None:
        try:
            self._storage = _storage(folder / FILE_NAME)
            [study] = self._storage.get_all_studies()
            self._id = self._storage.get_study_id_from_name(study.study_name)
            stored = self._storage.get_all_trials(self._id, deepcopy=False)
        except Exception as error:
            raise SortsweepError(_explain(folder / FILE_NAME, error)) from error
        files.require_format(study.user_attrs.get("format", 1), folder / FILE_NAME)
        self.uid: str = study.user_attrs["uid"]
        self.objectives: list[str] = study.user_attrs["objectives"]
        self.code: str | None = study.user_attrs.get("code")
        # A retry comes later, and replaces its first attempt.
        self.jobs = {trial.number: trial for trial in map(_read, stored)}
        self.trials: dict[int, Trial] = {}
        for job in self.jobs.values():
            self._link(job)
        self._attempts = {frozen.user_attrs["number"]: frozen.number for frozen in stored}
        self._rows = len(stored)

    def _link(self, job: Trial) -> None:
        if job.proposal.repeats is None:
            self.trials[job.number] = job
        else:
            trial = self.trials[job.proposal.repeats]
            trial.repeats = list(({repeat.number: repeat for repeat in trial.repeats} | {job.number: job}).values())

    @classmethod
    def create(cls, folder: Path, name: str, objectives: Sequence[str]) -> Self:
        """Or open the one that is there."""
        if not (folder / FILE_NAME).exists():
            with files.atomic_path(folder / FILE_NAME) as scratch:
                storage = _storage(scratch, exists=False)
                study = new_study(objectives, storage, name)
                study.set_user_attr("format", files.FORMAT)
                study.set_user_attr("uid", uuid.uuid4().hex[:12])
                study.set_user_attr("objectives", list(objectives))
                storage.engine.dispose()
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._storage.engine.dispose()

    def set_code(self, code: str) -> None:
        self._storage.set_study_user_attr(self._id, "code", code)
        self.code = code

    def add(self, proposal: Proposal, ranges: Mapping[str, Range], retry_of: Trial | None = None) -> Trial:
        """In one transaction, so that a kill leaves no half of a trial."""
        number = max(self.trials, default=-1) + 1 if proposal.repeats is None else -self._rows
        trial = Trial(retry_of.number if retry_of else number, proposal)
        described = asdict(proposal) | {"recipe": proposal.recipe.to_dict()}
        template = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=None if proposal.branch else encode(ranges, proposal.params),
            distributions=None if proposal.branch else distributions(ranges),
            user_attrs={"number": trial.number, "proposal": described},
        )
        self._storage.create_new_trial(self._id, template)
        self.jobs[trial.number], self._attempts[trial.number] = trial, self._rows
        self._rows += 1
        self._link(trial)
        return trial

    def _row(self, trial: Trial) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._id, self._attempts[trial.number])

    def set_keys(self, trial: Trial, keys: list[str]) -> None:
        """Under other keys, a trial starts from its first window again."""
        if keys != trial.keys:
            self._save(trial, keys=keys, windows=[])

    def add_window(self, trial: Trial, window: WindowResult) -> None:
        score = ranking.objective_value(window.metrics, next(name for name in self.objectives if name not in COSTS))
        self._storage.set_trial_intermediate_value(self._row(trial), window.number, score)
        self._storage.set_trial_user_attr(self._row(trial), f"window {window.number}", window.to_dict())
        trial.windows.append(window)

    def finish(self, trial: Trial, state: State, **outcome: Any) -> None:
        """`outcome` may hold `reason`, `diverged` and `tests`."""
        self._save(trial, **{"reason": None, "diverged": False} | outcome)
        finished = replace(trial, state=state)
        values = ranking.reported_values(finished, self.objectives)
        self._storage.set_trial_state_values(self._row(trial), optuna_state(finished), values)
        trial.state = state

    def _save(self, trial: Trial, **changes: Any) -> None:
        progress = {name: getattr(trial, name) for name in ("keys", "windows", "tests", "reason", "diverged")} | changes
        progress["windows"] = [window.to_dict() for window in progress["windows"]]
        self._storage.set_trial_user_attr(self._row(trial), "progress", progress)
        vars(trial).update(changes)


def _explain(path: Path, error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if not re.search("malformed|not a database|no such table|values to unpack", str(error)):
        return f"{path} cannot be opened: {describe(error)}"
    return (
        f"{path} is damaged ({describe(error)}). Restore it from a copy; or set it aside, and run the command "
        "that made it again, which takes every stored window that it meets:\n"
        f"  {shlex.join(['mv', str(path), f'{path}.damaged'])}"
    )


def _read(frozen: FrozenTrial) -> Trial:
    described, progress = frozen.user_attrs["proposal"], dict(frozen.user_attrs.get("progress", {}))
    typed = {
        "recipe": Recipe.model_validate(described["recipe"]),
        "test_lambdas": tuple(described["test_lambdas"]),
    }
    # Until a trial ends, its later windows are entries of their own, so that none writes all the others again.
    windows, keys = list(progress.get("windows", [])), progress.get("keys", [])
    while (later := frozen.user_attrs.get(f"window {len(windows) + 1}")) and later["key"] in keys[len(windows) + 1 :][
        :1
    ]:
        windows.append(later)
    progress["windows"] = [WindowResult.from_dict(window) for window in windows]
    states: dict[TrialState, State] = {
        TrialState.COMPLETE: "failed" if progress.get("diverged") else "complete",
        TrialState.PRUNED: "pruned",
        TrialState.FAIL: "failed",
    }
    proposal = Proposal(**described | typed)
    return Trial(frozen.user_attrs["number"], proposal, states.get(frozen.state, "running"), **progress)


def read_trials(folder: Path) -> list[Trial]:
    if not (folder / FILE_NAME).exists():
        return []
    with Study(folder) as study:
        return list(study.trials.values())
