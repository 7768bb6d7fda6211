"""Writing to MLflow on a background thread, so that MLflow can neither slow training down nor stop it.

`track` is the one way in. It makes a `Recorder`, and sees to its start and its end.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sortsweep.errors import describe, without_password
from sortsweep.listener import Listener
from sortsweep.tracking.view import PARENT, RunView
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder

if TYPE_CHECKING:
    from sortsweep.tracking.experiment import Experiment

logger = logging.getLogger(__name__)

_IDS_FILE = "mlflow.json"
_SAVE_IDS_SECONDS = 2
"""While views are waiting to be logged, the run ids are saved at most this often."""
_GATHER_SECONDS = 1.0
"""After it has caught up, the recorder pauses for this long, so that a run's quick windows are logged as one view."""
_RETRY_SECONDS = 15.0
_ATTEMPTS_WHEN_CLOSING = 2
_HURRIED_WAIT_SECONDS = 20
"""How long a command that is in a hurry waits for MLflow to catch up."""

FinalTask = Callable[["Experiment"], None]
"""Work that runs on the recorder's thread after every view is logged. A task may be repeated after a failure."""


@dataclass(frozen=True)
class Destination:
    """Where a sweep or a final training is logged."""

    runs: RunsFolder
    uri: str | None
    """The tracking URI, or None for the runs folder's own database."""
    experiment_name: str
    group: str
    """The id that sets these runs apart from others in the same experiment."""
    folder: Path
    """The folder in which the `RunIds` are saved."""


@dataclass(frozen=True)
class Outcome:
    """How a `track` block ended."""

    state: Literal["complete", "interrupted", "failed"]
    reason: str | None = None
    """The error, if the block failed."""


@dataclass(frozen=True)
class RunIds:
    """The ids that MLflow gave to a group's runs. They are saved so that `status` and `ui` need not ask MLflow."""

    uri: str | None = None
    """The tracking URI without its password, or None for the runs folder's own database."""
    experiment: str | None = None
    runs: dict[str, str] = field(default_factory=dict)
    """MLflow's run ids, keyed by view id."""

    def are_from(self, uri: str | None) -> bool:
        """Whether these runs were logged to `uri`, which may have a password in it."""
        return self.uri == _storable(uri)


def read_ids(folder: Path) -> RunIds:
    """The ids that are saved in `folder`. They are empty if nothing has been logged."""
    return RunIds(**files.read_json(folder / _IDS_FILE))


def _storable(uri: str | None) -> str | None:
    return without_password(uri) if uri else None


@contextmanager
def track(
    destination: Destination,
    listener: Listener,
    *,
    first_views: Iterable[RunView] = (),
    final_views: Callable[[Outcome], Iterable[RunView]] = lambda outcome: (),
    final_tasks: Sequence[FinalTask] = (),
    in_a_hurry: Callable[[Outcome], bool] = lambda outcome: False,
    home_restored: threading.Event | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> Iterator["Recorder"]:
    """Log to MLflow during the block, and wait at its end until MLflow has caught up.

    The block passes each change to `Recorder.show`. Its outcome is `interrupted` if it raises KeyboardInterrupt or
    sets `Recorder.work_remains`, `failed` if it raises anything else, and otherwise `complete`.

    Args:
        first_views: The runs as they stand before the block.
        final_views: Gives the runs as they stand after the block, however that ended.
        final_tasks: These run after the final views are logged, for example to upload a report.
        in_a_hurry: If this returns True at the end, the final tasks are skipped and the wait is at most 20 seconds.
        home_restored: A block that starts Ray passes an event, and sets it once Ray is up. HOME points elsewhere while
            Ray starts, and a server's credentials may lie in HOME. So a tracking URI is not contacted until the event
            is set or the block ends. The runs folder's own database needs no credentials, and does not wait.
        meanwhile: This runs on the caller's thread at the end of the block, while MLflow catches up.
    """
    recorder = Recorder(destination, listener, may_connect=home_restored if destination.uri else None)
    for view in first_views:
        recorder.show(view)
    outcome = Outcome("failed")
    try:
        yield recorder
        outcome = Outcome("interrupted" if recorder.work_remains else "complete")
    except KeyboardInterrupt:
        outcome = Outcome("interrupted")
        raise
    except BaseException as error:
        outcome = Outcome("failed", describe(error))
        raise
    finally:
        views = list(final_views(outcome))
        if in_a_hurry(outcome):
            recorder.close(views, tasks=(), timeout=_HURRIED_WAIT_SECONDS, meanwhile=meanwhile)
        else:
            recorder.close(views, tasks=final_tasks, timeout=None, meanwhile=meanwhile)


class _Reopen(Exception):
    """Raised to get a new `Experiment`, which rereads what MLflow holds and restores a deleted experiment."""


class Recorder:
    """Keeps MLflow up to date with the newest view of each run. Get one from `track`.

    The thread starts when there is first something to log. If a run changes faster than MLflow takes it, only its
    newest view is logged. That loses nothing, since a view has all the windows so far.
    """

    def __init__(self, destination: Destination, listener: Listener, may_connect: threading.Event | None) -> None:
        self.run_ids: dict[str, str] = {}
        """MLflow's id of each run that has been logged, keyed by view id."""
        self.work_remains = False
        """The block sets this if it ends without an error but with jobs unfinished, as after a timeout."""
        self._destination = destination
        self._listener = listener
        self._may_connect = may_connect
        self._thread = threading.Thread(target=self._log_until_closed, name="mlflow", daemon=True)

        # Both threads use these, under the lock of `_changed`.
        self._changed = threading.Condition()
        self._views: dict[str, RunView] = {}
        self._waiting: dict[str, None] = {}
        """The ids of the views that have yet to be logged. The dict serves as an ordered set."""
        self._final_tasks: Sequence[FinalTask] = ()
        self._closing = False

        # Only the recorder's thread writes these.
        self._caught_up = False
        self._failed_once: set[str] = set()
        self._last_outage_at = -math.inf
        self._warned_of_outage = False
        self._warn_once = cache(listener.warn)

    def show(self, view: RunView) -> None:
        """Queue a view and return at once. A parent's view must be shown before those of its children."""
        with self._changed:
            self._enqueue(view)
            self._wake_thread()

    def close(
        self, views: Iterable[RunView], tasks: Sequence[FinalTask], timeout: float | None, meanwhile: Callable[[], None]
    ) -> None:
        """Log what is waiting and then `views`, run `tasks`, and warn if MLflow did not get it all in time."""
        with self._changed:
            for view in views:
                self._enqueue(view)
            self._final_tasks = tasks
            self._closing = True
            self._wake_thread()
        if self._may_connect is not None:
            self._may_connect.set()
        meanwhile()
        self._thread.join(timeout)
        if not self._caught_up:
            self._listener.warn("MLflow is behind. No result is lost: the same command, run again, logs the rest.")

    def _enqueue(self, view: RunView) -> None:
        self._views[view.id] = view
        self._waiting[view.id] = None

    def _wake_thread(self) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._changed.notify()

    # Everything below runs on the recorder's thread.

    def _log_until_closed(self) -> None:
        """Open the experiment and log to it, again after every failure. Only a closing recorder gives up."""
        if self._may_connect is not None:
            self._may_connect.wait()
        attempts_left = _ATTEMPTS_WHEN_CLOSING
        while attempts_left:
            try:
                self._open_and_log()
                self._caught_up = True
                return
            except _Reopen:
                logger.warning("MLflow failed", exc_info=True)
                self._enqueue_all_again()
            except Exception as error:
                self._wait_out_outage(error)
                if self._closing:
                    attempts_left -= 1

    def _open_and_log(self) -> None:
        # Importing MLflow takes seconds, so it happens on this thread.
        from sortsweep.tracking.experiment import Experiment

        where = self._destination
        experiment = Experiment(where.runs, where.uri, where.experiment_name, where.group, self._warn_once)
        self._log_waiting_views(experiment)
        # The parent's description links to runs that may not have existed when the parent was last logged.
        if PARENT in self._views:
            self._log_view(experiment, self._views[PARENT])
        for task in self._final_tasks:
            try:
                task(experiment)
            except Exception as error:
                self._retry_or_skip(experiment, "the final files", error)

    def _log_waiting_views(self, experiment: "Experiment") -> None:
        """Log views as they come, and save their run ids, until the recorder is closing and none is left."""
        saved_ids = None
        saved_at = 0.0
        while True:
            view = self._next_view()
            if view is None:
                return
            self._log_view(experiment, view)
            save_is_due = not self._waiting or time.monotonic() - saved_at > _SAVE_IDS_SECONDS
            if save_is_due and self.run_ids != saved_ids:
                saved_ids = dict(self.run_ids)
                saved_at = time.monotonic()
                ids = RunIds(uri=_storable(self._destination.uri), experiment=experiment.id, runs=saved_ids)
                files.write_json(self._destination.folder / _IDS_FILE, vars(ids))

    def _next_view(self) -> RunView | None:
        """Wait for a view to log. Returns None once the recorder is closing and no view is waiting."""
        with self._changed:
            if not self._waiting:
                self._changed.wait_for(lambda: self._closing, _GATHER_SECONDS)
            self._changed.wait_for(lambda: self._waiting or self._closing)
            if not self._waiting:
                return None
            view_id = next(iter(self._waiting))
            del self._waiting[view_id]
            return self._views[view_id]

    def _log_view(self, experiment: "Experiment", view: RunView) -> None:
        parent_run_id = None if view.id == PARENT else self.run_ids.get(PARENT)
        try:
            self.run_ids[view.id] = experiment.show(view, parent_run_id)
            self._failed_once.discard(view.short_name)
        except Exception as error:
            self._retry_or_skip(experiment, view.short_name, error)

    def _retry_or_skip(self, experiment: "Experiment", subject: str, error: Exception) -> None:
        """Retry after a first failure. Skip what fails twice while MLflow answers, so that it blocks nothing else."""
        if subject not in self._failed_once:
            self._failed_once.add(subject)
            raise _Reopen from error
        # If MLflow does not answer at all, this call raises, and the failure counts as an outage.
        if experiment.client.get_experiment(experiment.id).lifecycle_stage == "deleted":
            raise _Reopen from error
        self._warn_once(f"Cannot log {subject} to MLflow: {describe(error)}")

    def _wait_out_outage(self, error: Exception) -> None:
        """Return when it is time to try again: at once after a first failure, and otherwise after a pause."""
        logger.warning("MLflow failed", exc_info=error)
        was_working = time.monotonic() - self._last_outage_at > 10 * _RETRY_SECONDS
        self._last_outage_at = time.monotonic()
        self._enqueue_all_again()
        if was_working:
            return
        with self._changed:
            if not self._warned_of_outage:
                self._warned_of_outage = True
                location = _storable(self._destination.uri) or self._destination.runs.database
                self._listener.warn(f"Cannot log to MLflow at {location}: {describe(error)}")
            self._changed.wait_for(lambda: self._closing, _RETRY_SECONDS)

    def _enqueue_all_again(self) -> None:
        """After a failure, any run may be out of date."""
        with self._changed:
            self._waiting = dict.fromkeys(self._views)
