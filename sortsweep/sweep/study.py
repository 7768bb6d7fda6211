"""The record of a sweep: Optuna's study in SQLite."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from sortsweep import files
from sortsweep.config.ranges import Range
from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError, describe
from sortsweep.sweep import selection
from sortsweep.sweep.distributions import distributions, encode
from sortsweep.sweep.trial import Proposal, State, Trial
from sortsweep.tracking.database import sqlite_uri
from sortsweep.training.results import WindowResult

FILE_NAME = "study.db"
optuna.logging.set_verbosity(optuna.logging.WARNING)


def optuna_state(trial: Trial) -> TrialState:
    if trial.state == "failed":
        return TrialState.COMPLETE if trial.diverged else TrialState.FAIL
    return TrialState[trial.state.upper()]


def _storage(path: Path, exists: bool = True) -> RDBStorage:
    return RDBStorage(sqlite_uri(path), {"connect_args": {"timeout": 60}}, skip_table_creation=exists)


class Study:
    """`trials` is read once and then kept current by the one driver that holds the sweep's lock."""

    def __init__(self, folder: Path) -> None:
        try:
            self._storage = _storage(folder / FILE_NAME)
            [study] = self._storage.get_all_studies()
            self._id = self._storage.get_study_id_from_name(study.study_name)
            stored = self._storage.get_all_trials(self._id, deepcopy=False)
        except Exception as error:
            raise SortsweepError(f"{folder / FILE_NAME} cannot be opened: {describe(error)}") from error
        self.uid: str = study.user_attrs["uid"]
        self.objectives: list[str] = study.user_attrs["objectives"]
        self.code: str | None = study.user_attrs.get("code")
        self.trials: dict[int, Trial] = {}
        self._ids: dict[int, int] = {}
        self._next_number = len(stored)
        for frozen in stored:  # a retry comes later, and replaces its first attempt
            trial = _read(frozen)
            self.trials[trial.number], self._ids[trial.number] = trial, frozen._trial_id

    @classmethod
    def create(cls, folder: Path, name: str, objectives: Sequence[str]) -> Self:
        """Or open the one that is there."""
        if not (folder / FILE_NAME).exists():
            with files.replacing(folder / FILE_NAME) as scratch:
                storage = _storage(scratch, exists=False)
                directions = [selection.direction(objective) for objective in objectives]
                study = optuna.create_study(storage=storage, study_name=name, directions=directions)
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
        trial = Trial(retry_of.number if retry_of else self._next_number, proposal)
        described = asdict(proposal) | {"recipe": proposal.recipe.to_dict()}
        template = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=encode(ranges, proposal.params),
            distributions=distributions(ranges),
            user_attrs={"number": trial.number, "proposal": described},
        )
        self._ids[trial.number] = self._storage.create_new_trial(self._id, template)
        self._next_number += 1
        self.trials[trial.number] = trial
        return trial

    def set_keys(self, trial: Trial, keys: list[str]) -> None:
        """Under other keys, a trial starts from its first window again."""
        if keys != trial.keys:
            self._save(trial, keys=keys, windows=[])

    def add_window(self, trial: Trial, window: WindowResult) -> None:
        self._save(trial, windows=[*trial.windows, window])

    def finish(self, trial: Trial, state: State, **outcome: Any) -> None:
        """`outcome` may hold `reason`, `diverged` and `tests`."""
        self._save(trial, **{"reason": None, "diverged": False} | outcome)
        finished = replace(trial, state=state)
        values = selection.told(finished, self.objectives)
        self._storage.set_trial_state_values(self._ids[trial.number], optuna_state(finished), values)
        trial.state = state

    def _save(self, trial: Trial, **changes: Any) -> None:
        progress = {name: getattr(trial, name) for name in ("keys", "windows", "tests", "reason", "diverged")} | changes
        progress["windows"] = [window.to_dict() for window in progress["windows"]]
        self._storage.set_trial_user_attr(self._ids[trial.number], "progress", progress)
        vars(trial).update(changes)


def _read(frozen: FrozenTrial) -> Trial:
    described, progress = frozen.user_attrs["proposal"], dict(frozen.user_attrs.get("progress", {}))
    typed = {
        "recipe": Recipe.model_validate(described["recipe"]),
        "test_lambdas": tuple(described["test_lambdas"]),
    }
    progress["windows"] = [WindowResult.from_dict(window) for window in progress.get("windows", [])]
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
