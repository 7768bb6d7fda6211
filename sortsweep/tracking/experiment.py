"""Keeping the runs of one MLflow experiment equal to their views.

Every method here can be repeated after a kill at any point without doubling a run, a metric row or an image. That is
also how MLflow catches up after an outage. MLflow itself would add a second row for a step that is logged twice, so
each run is asked what it already has, and tags record the rest.
"""

import json
import logging
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from mlflow import MlflowClient
from mlflow.entities import Metric, Run, RunTag, ViewType

from sortsweep.config.schema import Recipe
from sortsweep.store.windows import FolderStore, WindowRecord, WindowResult
from sortsweep.tracking import artifacts, descriptions, entries, metric_keys
from sortsweep.tracking.database import open_database
from sortsweep.tracking.entries import MAX_TAG_LENGTH
from sortsweep.tracking.view import GROUP_TAG, PAGE_TAG, RunView, page_key
from sortsweep.utils.files import digest
from sortsweep.utils.folders import RunsFolder

logger = logging.getLogger("sortsweep")

_MLFLOW_STATUS = {"running": "RUNNING", "complete": "FINISHED", "failed": "FAILED"}
"""MLflow has no status for a pruned or interrupted run, so those are KILLED."""

_VIEW_ID_TAG = "sortsweep.id"
_STATE_TAG = "sortsweep.state"
_REASON_TAG = "sortsweep.reason"
_FIRST_WINDOW_TAG = "sortsweep.first_window"
"""The store key of the first window that was logged."""
_SHOWN_TAG = "sortsweep.shown"
"""A digest of the last view that was logged in full."""
_SCORED_TAG = "sortsweep.scored"
"""The step of the last `score/` rows, a space, and a digest of their values."""
_FILES_MISSING_TAG = "sortsweep.files_missing"
"""A run has this tag while some of its artifacts have yet to be uploaded."""
_TRAININGS_TAG = "sortsweep.trainings"
"""Markdown links to the final trainings of this job's recipe. They end the description."""
_DESCRIPTION_TAG = "mlflow.note.content"
_COLOUR_TAG = "mlflow.runColor"


@dataclass
class _LoggedRun:
    """What MLflow is known to hold of a run. Keeping it here saves asking before every write."""

    run_id: str
    tags: dict[str, str]
    status: str
    deleted: bool
    window_count: int | None = None
    """The number of windows that are logged, or None until MLflow has been asked."""

    @classmethod
    def from_mlflow(cls, run: Run) -> Self:
        deleted = run.info.lifecycle_stage == "deleted"
        return cls(run_id=run.info.run_id, tags=dict(run.data.tags), status=run.info.status, deleted=deleted)


class Experiment:
    """The runs of one `group` (a sweep, or a final training) in the MLflow experiment `name`.

    A `uri` of None means the runs folder's own database.
    """

    def __init__(
        self, runs: RunsFolder, uri: str | None, name: str, group: str, warn: Callable[[str], None] = logger.warning
    ) -> None:
        self.uri = uri or open_database(runs, warn)
        self.client = MlflowClient(self.uri)
        self.group = group
        self.id = self._open_experiment(name, runs)
        self._store = FolderStore(runs.windows)
        self._heatmaps = artifacts.HeatmapFiles(self._store)
        self._uploader = artifacts.TolerantUploader(warn)
        self._runs = self._read_runs()

    def show(self, view: RunView, parent_run_id: str | None = None) -> str:
        """Bring one run up to date, creating it if need be, and return its run id."""
        run = self._find_or_create_run(view, parent_run_id)
        if _FILES_MISSING_TAG in run.tags and not self._uploader.is_paused:
            self._upload_missing_files(run, view)

        description = self._description(run, view, has_parent=parent_run_id is not None)
        status = _MLFLOW_STATUS.get(view.state, "KILLED")
        view_digest = digest([view.name, view.state, len(view.windows), description, view.scores, view.pages])
        if run.tags.get(_SHOWN_TAG) == view_digest and run.status == status:
            return run.run_id

        self._restore(run)
        if _SHOWN_TAG not in run.tags and view.recipe:
            self._log_recipe(run, view.recipe, view.params)
        self._log_new_windows(run, view)
        self._save_pages(view)
        self._log_summary(run, view, description, view_digest)
        self._set_status(run, status)
        return run.run_id

    def attach(self, view_id: str, content: Mapping[str, bytes]) -> None:
        """Write or replace a run's artifacts. `content` is keyed by artifact path."""
        run = self._runs[view_id]
        self._restore(run)
        artifacts.upload(self.client, run.run_id, content)

    def link_training(self, view_id: str, name: str, address: str) -> str | None:
        """Link a job's description to the final training `name` at `address`, unless it has that link already.

        Returns the address of the job's run, or None if MLflow does not have that run.
        """
        run = self._runs.get(view_id)
        if run is None or run.deleted:
            return None
        line = f"\n\nTrained to the end as [{descriptions.escape_markdown(name)}]({address})."
        if line not in run.tags.get(_TRAININGS_TAG, ""):
            tags = {key: (run.tags.get(key, "") + line)[:MAX_TAG_LENGTH] for key in (_TRAININGS_TAG, _DESCRIPTION_TAG)}
            self._log(run, tags)
        return self.address(run.run_id)

    def run_id(self, view_id: str) -> str:
        return self._runs[view_id].run_id

    def address(self, run_id: str) -> str:
        """A run's address relative to the UI, so that it works wherever the UI is served."""
        return f"#/experiments/{self.id}/runs/{run_id}"

    # Finding the experiment and its runs.

    def _open_experiment(self, name: str, runs: RunsFolder) -> str:
        """Return the id of the experiment `name`, after creating or restoring it if need be."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is not None:
            # A deleted experiment keeps its name, and logging to it raises an error.
            if experiment.lifecycle_stage == "deleted":
                self.client.restore_experiment(experiment.experiment_id)
            return str(experiment.experiment_id)

        # A server chooses where artifacts go. Without one, MLflow would put them in ./mlruns.
        location = None
        if self.uri.startswith("sqlite:"):
            location = (runs.artifacts / uuid.uuid4().hex[:12]).as_uri()
        # Without this tag the UI opens on its GenAI view.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        return str(self.client.create_experiment(name, location, tags))

    def _read_runs(self) -> dict[str, _LoggedRun]:
        """The group's runs by view id, deleted ones included."""
        in_group = f"tags.`{GROUP_TAG}` = '{self.group}'"
        runs = {}
        page_token = None
        while True:
            page = self.client.search_runs([self.id], in_group, ViewType.ALL, page_token=page_token)
            for run in page:
                runs[run.data.tags[_VIEW_ID_TAG]] = _LoggedRun.from_mlflow(run)
            page_token = page.token
            if not page_token:
                return runs

    def _find_or_create_run(self, view: RunView, parent_run_id: str | None) -> _LoggedRun:
        run = self._runs.get(view.id)
        if run is not None:
            if not _has_restarted(run, view):
                return run
            # Metric rows cannot be deleted, so a job that started again needs a new run.
            self._discard(run)

        tags = {GROUP_TAG: self.group, _VIEW_ID_TAG: view.id, _COLOUR_TAG: entries.run_colour(view.id)}
        if parent_run_id:
            tags["mlflow.parentRunId"] = parent_run_id
        run = _LoggedRun.from_mlflow(self.client.create_run(self.id, tags=tags, run_name=view.name))
        run.window_count = 0
        self._runs[view.id] = run
        return run

    def _restore(self, run: _LoggedRun) -> None:
        """MLflow refuses to write to a run that someone has deleted."""
        if run.deleted:
            self.client.restore_run(run.run_id)
            run.deleted = False

    def _discard(self, run: _LoggedRun) -> None:
        """Delete a run and take it out of the group, so that it is never restored."""
        self._restore(run)
        self.client.set_terminated(run.run_id, "KILLED")
        self.client.delete_tag(run.run_id, GROUP_TAG)
        self.client.delete_run(run.run_id)

    # The steps of `show`.

    def _description(self, run: _LoggedRun, view: RunView, has_parent: bool) -> str:
        """The run's description, with real addresses in place of `<<ID>>`."""

        def address(placeholder: re.Match[str]) -> str:
            linked = self._runs.get(placeholder[1])
            return self.address(linked.run_id if linked else "")

        text = re.sub(r"<<([-\w]+)>>", address, descriptions.run_description(view, has_parent))
        return (text + run.tags.get(_TRAININGS_TAG, ""))[:MAX_TAG_LENGTH]

    def _log_recipe(self, run: _LoggedRun, recipe: Recipe, searched: Mapping[str, object]) -> None:
        params, tags = entries.params_and_tags(recipe, searched)
        self._try_upload(run, artifacts.recipe_file(recipe))
        self.client.log_batch(run.run_id, params=params, tags=tags)

    def _log_new_windows(self, run: _LoggedRun, view: RunView) -> None:
        if run.window_count is None:
            run.window_count = len(self.client.get_metric_history(run.run_id, metric_keys.RATE))
        # A run without a colour was logged by sortsweep 0.1, which did not log these metrics either.
        if run.window_count and _COLOUR_TAG not in run.tags:
            logged = view.windows[: run.window_count]
            self._log(run, {}, [row for window in logged for row in entries.log_dial_metrics(window, view.recipe)])
        for window in view.windows[run.window_count :]:
            self._log_window(run, view, window)

    def _log_window(self, run: _LoggedRun, view: RunView, window: WindowResult) -> None:
        tags = {}
        if window.number == 1:
            # The UI looks for a run's images only if the run has the second tag.
            tags = {_FIRST_WINDOW_TAG: window.key, "mlflow.loggedImages": "True"}
        record = WindowRecord.read(self._store, window.key)
        self._try_upload(run, self._heatmaps.for_window(view, window))
        # The rows mark the window as logged, so they go last, and in one transaction.
        self._log(run, tags, entries.window_metrics(window, view, record))
        run.window_count = window.number

    def _save_pages(self, view: RunView) -> None:
        """Store the state of each page's table in the experiment, limited to the runs of this group."""
        for page, state in view.pages.items():
            search_filter = f"tags.`{GROUP_TAG}` = '{self.group}' and {state['searchFilter']}"
            key = f"mlflow.sharedViewState.{page_key(self.group, page)}"
            self.client.set_experiment_tag(self.id, key, json.dumps(state | {"searchFilter": search_filter}))

    def _log_summary(self, run: _LoggedRun, view: RunView, description: str, view_digest: str) -> None:
        """Log the run's name, state, description and scores in one transaction."""
        tags = {
            _STATE_TAG: view.state,
            "mlflow.runName": view.name,
            _SHOWN_TAG: view_digest,
            _DESCRIPTION_TAG: description,
            PAGE_TAG: view.listed,
            _COLOUR_TAG: run.tags.get(_COLOUR_TAG, entries.run_colour(view.id)),
        }
        # A job that is retried loses the reason for its earlier failure.
        if view.reason or _REASON_TAG in run.tags:
            tags[_REASON_TAG] = view.reason or ""

        # More seeds change a trial's scores. The UI shows a metric's last step, so new scores take the next step.
        rows = []
        last_scored = run.tags.get(_SCORED_TAG, "")
        scores_digest = digest(view.scores)
        if view.scores and not last_scored.endswith(scores_digest):
            step = int(last_scored.split()[0]) + 1 if last_scored else 0
            tags[_SCORED_TAG] = f"{step} {scores_digest}"
            rows = entries.score_metrics(view.scores, step)
        self._log(run, tags, rows)

    def _set_status(self, run: _LoggedRun, status: str) -> None:
        if run.status == status:
            return
        if status == "RUNNING":
            self.client.update_run(run.run_id, status)
        else:
            self.client.set_terminated(run.run_id, status)
        run.status = status

    # Writing.

    def _log(self, run: _LoggedRun, tags: dict[str, str], rows: Sequence[Metric] = ()) -> None:
        # `log_batch` is one transaction, and about 40 times faster than `log_metric`.
        self.client.log_batch(run.run_id, list(rows), tags=[RunTag(key, value) for key, value in tags.items()])
        run.tags |= tags

    def _try_upload(self, run: _LoggedRun, content: Mapping[str, bytes]) -> None:
        """Upload artifacts, or else mark the run so that a later `show` uploads them."""
        uploaded = self._uploader.try_upload(self.client, run.run_id, content)
        if not uploaded and _FILES_MISSING_TAG not in run.tags:
            self._log(run, {_FILES_MISSING_TAG: "true"})

    def _upload_missing_files(self, run: _LoggedRun, view: RunView) -> None:
        """The tag does not say which files are missing, so all of them are uploaded again."""
        self._restore(run)
        self._try_upload(run, artifacts.recipe_file(view.recipe) if view.recipe else {})
        for window in view.windows:
            self._try_upload(run, self._heatmaps.for_window(view, window))
        if not self._uploader.is_paused:
            self.client.delete_tag(run.run_id, _FILES_MISSING_TAG)
            del run.tags[_FILES_MISSING_TAG]


def _has_restarted(run: _LoggedRun, view: RunView) -> bool:
    """Whether the job started again after it was logged, with other training code or on another device."""
    if not view.windows or _FIRST_WINDOW_TAG not in run.tags:
        return False
    return run.tags[_FIRST_WINDOW_TAG] != view.windows[0].key
