"""Writing to MLflow in the background, so that it can neither slow training down nor stop it."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sortsweep.errors import describe, without_password
from sortsweep.listener import Listener
from sortsweep.tracking.view import PARENT, RunView
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder

if TYPE_CHECKING:
    from sortsweep.tracking.experiment import Experiment

RETRY_SECONDS = 15.0
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunIds:
    uri: str | None = None
    """None for the runs folder's own database."""
    experiment: str | None = None
    runs: dict[str, str] = field(default_factory=dict)
    """By their views' ids."""


class Reopen(Exception):
    pass


def read_ids(folder: Path) -> RunIds:
    return RunIds(**files.read_json(folder / "mlflow.json"))


class Recorder:
    """Keeps MLflow up with the newest view of each run, and the runs' ids in `folder`."""

    def __init__(
        self, runs: RunsFolder, uri: str | None, name: str, group: str, folder: Path, listener: Listener
    ) -> None:
        self.runs, self.uri, self.name, self.group = runs, uri, name, group
        self.folder, self.listener = folder, listener
        self.ids: dict[str, str] = {}
        self._warn = cache(listener.warn)  # each is told once
        self._failed_at = -math.inf
        self._failed: set[str] = set()
        self._views: dict[str, RunView] = {}
        self._stale: dict[str, None] = {}  # an ordered set
        self._last_jobs: list[Callable[[Experiment], None]] = []
        self._changed = threading.Condition()
        self._closing = self._warned = self._caught_up = False
        self._thread = threading.Thread(target=self._work, name="mlflow", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def show(self, view: RunView) -> None:
        """The parent's view, if there is one, must come first."""
        with self._changed:
            self._views[view.id], self._stale[view.id] = view, None
            self._changed.notify()

    def close(self, *last_jobs: Callable[["Experiment"], None], patience: float | None = None) -> bool:
        """Log what is left, then do `last_jobs`. Returns whether MLflow has everything."""
        self.start()
        with self._changed:
            self._closing, self._last_jobs = True, list(last_jobs)
            self._changed.notify()
        self._thread.join(patience)
        if not self._caught_up:
            self.listener.warn("MLflow is behind. No result is lost: the same command, run again, logs the rest.")
        return self._caught_up

    def _work(self) -> None:
        last_tries = 2
        while last_tries:
            try:
                self._keep_up()
                self._caught_up = True
                return
            except Reopen:  # which reads what MLflow holds, and restores the experiment if it was deleted
                logger.warning("MLflow failed", exc_info=True)
                with self._changed:
                    self._stale = dict.fromkeys(self._views)
            except Exception as error:
                self._recover(error)
                last_tries -= self._closing

    def _keep_up(self) -> None:
        from sortsweep.tracking.experiment import Experiment  # seconds, so here in the background

        experiment = Experiment(self.runs, self.uri, self.name, self.group, self._warn)
        saved, saved_at = None, 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stale or self._closing)
                if not self._stale:
                    break
                view = self._views[next(iter(self._stale))]
                del self._stale[view.id]
            self._show(experiment, view)
            if self.ids != saved and (not self._stale or time.monotonic() - saved_at > 2):
                saved, saved_at = dict(self.ids), time.monotonic()
                uri = self.uri and without_password(self.uri)
                files.write_json(self.folder / "mlflow.json", vars(RunIds(uri, experiment.id, saved)))
        if PARENT in self._views:  # its description links to runs that may be newer
            self._show(experiment, self._views[PARENT])
        for job in self._last_jobs:
            try:
                job(experiment)
            except Exception as error:
                self._refused(experiment, "the final files", error)

    def _show(self, experiment: "Experiment", view: RunView) -> None:
        name = view.name.partition(" · ")[0]
        try:
            self.ids[view.id] = experiment.show(view, None if view.id == PARENT else self.ids.get(PARENT))
            self._failed.discard(name)
        except Exception as error:
            self._refused(experiment, name, error)

    def _refused(self, experiment: "Experiment", what: str, error: Exception) -> None:
        """What fails twice while MLflow itself answers is left out, so that it holds up nothing else."""
        if what not in self._failed:
            self._failed.add(what)
            raise Reopen from error
        if experiment.client.get_experiment(experiment.id).lifecycle_stage == "deleted":
            raise Reopen from error
        self._warn(f"Cannot log {what} to MLflow: {describe(error)}")

    def _recover(self, error: Exception) -> None:
        """A first failure is retried at once."""
        logger.warning("MLflow failed", exc_info=error)
        was_working = time.monotonic() - self._failed_at > 10 * RETRY_SECONDS
        self._failed_at = time.monotonic()
        with self._changed:
            self._stale = dict.fromkeys(self._views)
            if was_working:
                return
            if not self._warned:
                self._warned = True
                place = without_password(self.uri) if self.uri else self.runs.database
                self.listener.warn(f"Cannot log to MLflow at {place}: {describe(error)}")
            self._changed.wait_for(lambda: self._closing, RETRY_SECONDS)
