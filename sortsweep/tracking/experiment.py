"""Keeping the runs of one MLflow experiment equal to their views.

Every method here can be repeated after a kill at any point without doubling a run, a metric row or an image. That is
also how MLflow catches up after an outage. MLflow itself would add a second row for a step that is logged twice, so
each run is asked what it already has, and tags record the rest.
"""

import logging
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Self

from mlflow import MlflowClient
from mlflow.entities import Metric, Run, RunTag, ViewType

from sortsweep.config.schema import Recipe
from sortsweep.config.space_checks import MAX_TRIALS
from sortsweep.results import Tree
from sortsweep.store.windows import FolderStore, WindowRecord, WindowResult
from sortsweep.tracking import artifacts, descriptions, entries, metric_keys, notes
from sortsweep.tracking.database import open_database
from sortsweep.tracking.entries import MAX_TAG_LENGTH
from sortsweep.tracking.pages import PAGES, page_key, saved_view
from sortsweep.tracking.view import (
    CHARTED_RANKS,
    CHARTED_TAG,
    GROUP_TAG,
    OVERVIEW_FILE,
    PAGE_TAG,
    PARENT,
    RANK_TAG,
    STARTED_TAG,
    SUMMARY_FILE,
    VIEW_ID_TAG,
    WORKFLOW,
    RunView,
)
from sortsweep.utils.files import digest
from sortsweep.utils.folders import RunsFolder

logger = logging.getLogger("sortsweep")

_MLFLOW_STATUS = {"running": "RUNNING", "complete": "FINISHED", "failed": "FAILED"}
"""MLflow has no status for a pruned or interrupted run, so those are KILLED."""

_LEADER_COLOURS = ("#e0452f", "#2f7fd6", "#8a8a8a")
_RANK_DIGITS = len(str(MAX_TRIALS))

_STATE_TAG = "sortsweep.state"
_REASON_TAG = "sortsweep.reason"
_FIRST_WINDOW_TAG = "sortsweep.first_window"
"""The store key of the first window that was logged."""
_SHOWN_TAG = "sortsweep.shown"
"""A digest of the last view that was logged in full."""
_FILES_MISSING_TAG = "sortsweep.files_missing"
"""A run has this tag while some of its artifacts have yet to be uploaded."""
_TRAININGS_TAG = "sortsweep.trainings"
"""Markdown links to the final trainings of this job's recipe, or for the parent to the sweep's latest one."""
_DESCRIPTION_TAG = "mlflow.note.content"
_OWN_LINES_TAG = "sortsweep.own_lines"
"""The fingerprints of the description's lines that sortsweep wrote. The other lines are the user's."""
_EARLIER_DESCRIPTION_TAG = "sortsweep.earlier_description"
"""The description of a run that had no fingerprints, in which the user's lines cannot be told from sortsweep's."""
_COLOUR_TAG = "mlflow.runColor"


@dataclass
class _LoggedRun:
    """What MLflow is known to hold of a run. Keeping it here saves asking before every write."""

    run_id: str
    tags: dict[str, str]
    status: str
    start_time: int
    deleted: bool
    param_keys: set[str]
    window_count: int | None = None
    """The number of windows that are logged, or None until MLflow has been asked."""
    saved_pages: Mapping[str, Tree] | None = None
    """The pages that this process has stored in the experiment."""

    @classmethod
    def from_mlflow(cls, run: Run) -> Self:
        return cls(
            run_id=run.info.run_id,
            tags=dict(run.data.tags),
            status=run.info.status,
            start_time=run.info.start_time,
            deleted=run.info.lifecycle_stage == "deleted",
            param_keys=set(run.data.params),
        )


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

        if view.keeps_bad_ending and run.tags.get(_STATE_TAG) in ("failed", "interrupted"):
            view = replace(view, state=run.tags[_STATE_TAG])
        description = self._description(view, has_parent=parent_run_id is not None)
        status = _MLFLOW_STATUS.get(view.state, "KILLED")
        view_digest = digest([view.name, view.state, len(view.windows), description, view.scores, view.pages])
        if run.tags.get(_SHOWN_TAG) == view_digest and run.status == status:
            self._log_rank(run, view)
            return run.run_id

        self._restore(run)
        if _SHOWN_TAG not in run.tags and view.recipe:
            self._log_recipe(run, view.recipe, view.params)
        self._log_missing_params(run, view)
        self._log_new_windows(run, view)
        self._save_pages(run, view)
        self._log_summary(run, view, description, view_digest)
        self._log_rank(run, view)
        self._set_status(run, status)
        return run.run_id

    def attach(self, view_id: str, content: Mapping[str, bytes]) -> None:
        """Write or replace a run's artifacts. `content` is keyed by artifact path."""
        run = self._runs[view_id]
        self._restore(run)
        artifacts.upload(self.client, run.run_id, content)

    def log_test_scores(self, view_id: str, scores: Mapping[str, float]) -> None:
        run = self._runs[view_id]
        # MLflow drops a row that it already has, so the timestamp is one that a repeated call has too.
        rows = [
            Metric(metric_keys.metric_key("test", name), score, run.start_time, 0) for name, score in scores.items()
        ]
        self._log_rows(run, rows)

    def link_training(self, view_id: str, name: str, address: str) -> str | None:
        """Link the descriptions of a trial and of its sweep to the final training `name` at `address`.

        Returns the address of the job's run, or None if MLflow does not have that run.
        """
        run = self._runs.get(view_id)
        if run is None or run.deleted:
            return None
        link = f"[{descriptions.escape_markdown(name)}]({address})"
        line = f"\n\nTrained to the end as {link}."
        trainings = run.tags.get(_TRAININGS_TAG, "")
        if line not in trainings and len(trainings + line) <= MAX_TAG_LENGTH:
            self._set_trainings(run, trainings + line)
        parent = self._runs.get(PARENT)
        if parent is not None and not parent.deleted:
            self._set_trainings(parent, f"\n\nThe final model of trial {view_id} is in {link}.")
            self._try_upload(parent, {SUMMARY_FILE: _own_text(parent.tags).encode()})
        return self.address(run.run_id)

    def run_id(self, view_id: str) -> str:
        return self._runs[view_id].run_id

    def address(self, run_id: str, path: str = "") -> str:
        """The address of a run, or of a `path` within it. It is relative, so it works wherever the UI is served."""
        return f"#/experiments/{self.id}/runs/{run_id}{path}?{WORKFLOW}"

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
                runs[run.data.tags[VIEW_ID_TAG]] = _LoggedRun.from_mlflow(run)
            page_token = page.token
            if not page_token:
                return runs

    def _find_or_create_run(self, view: RunView, parent_run_id: str | None) -> _LoggedRun:
        run = self._runs.get(view.id)
        if run is not None and not _has_restarted(run, view):
            return run

        tags = {GROUP_TAG: self.group, VIEW_ID_TAG: view.id, _COLOUR_TAG: entries.run_colour(view.id)}
        tags[STARTED_TAG] = datetime.now(UTC).isoformat(timespec="milliseconds")
        if run is not None:
            # Metric rows cannot be deleted, so a job that started again needs a new run. The user's note moves to it.
            self._reread(run)
            tags |= _description_tags(run.tags, own_text="")
            self._discard(run)
        if parent_run_id:
            tags["mlflow.parentRunId"] = parent_run_id
        run = _LoggedRun.from_mlflow(self.client.create_run(self.id, tags=tags, run_name=view.name))
        run.window_count = 0
        self._runs[view.id] = run
        return run

    def _reread(self, run: _LoggedRun) -> Run:
        """Ask MLflow for a run again, since the user or another command may have changed its tags."""
        logged = self.client.get_run(run.run_id)
        run.tags = dict(logged.data.tags)
        return logged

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

    def _description(self, view: RunView, has_parent: bool) -> str:
        """The run's description, with real addresses in place of `<<ID>>`."""

        def address(placeholder: re.Match[str]) -> str:
            linked = self._runs.get(placeholder[1])
            # From one of a run's files, the UI opens another only if a link loads the whole page.
            query = f"?open={PurePath(placeholder[2]).name}" if view.id == PARENT and placeholder[2] else ""
            return query + self.address(linked.run_id if linked else "", path=placeholder[2])

        text = re.sub(r"<<([-\w]+)([/\w.]*)>>", address, descriptions.run_description(view, has_parent))
        return text[:MAX_TAG_LENGTH]

    def _log_recipe(self, run: _LoggedRun, recipe: Recipe, searched: Mapping[str, object]) -> None:
        params, tags = entries.params_and_tags(recipe, searched)
        self._try_upload(run, artifacts.recipe_file(recipe))
        # A param cannot be changed, and the schedule of a job that has ended may be shorter than the planned one.
        params = [param for param in params if param.key not in run.param_keys]
        self.client.log_batch(run.run_id, params=params, tags=tags)
        run.param_keys |= {param.key for param in params}

    def _log_missing_params(self, run: _LoggedRun, view: RunView) -> None:
        """An older version logged the run without its short schedule."""
        for key in view.params.keys() - run.param_keys:
            self.client.log_param(run.run_id, key, view.params[key])
            run.param_keys.add(key)

    def _log_new_windows(self, run: _LoggedRun, view: RunView) -> None:
        if run.window_count is None:
            run.window_count = len(self.client.get_metric_history(run.run_id, metric_keys.SECONDS))
        for window in view.windows[run.window_count :]:
            self._log_window(run, view, window)

    def _log_window(self, run: _LoggedRun, view: RunView, window: WindowResult) -> None:
        if window.number == 1:
            # The UI looks for a run's images only if the run has the second tag.
            self._log(run, {_FIRST_WINDOW_TAG: window.key, "mlflow.loggedImages": "True"})
        record = WindowRecord.read(self._store, window.key)
        self._try_upload(run, self._heatmaps.for_window(view, window))
        # The rows mark the window as logged, so they go last, and in one transaction.
        self._log_rows(run, entries.window_metrics(window, view, record))
        run.window_count = window.number

    def _save_pages(self, run: _LoggedRun, view: RunView) -> None:
        """Store the state of each page's table in the experiment, limited to the runs of this group."""
        if view.pages == run.saved_pages:
            return
        for page, state in view.pages.items():
            table = state | {"searchFilter": f"tags.`{GROUP_TAG}` = '{self.group}' and {state['searchFilter']}"}
            key = f"mlflow.sharedViewState.{page_key(self.group, page)}"
            self.client.set_experiment_tag(
                self.id, key, saved_view(f"{view.name}: {PAGES[page]}", run.start_time, table)
            )
        run.saved_pages = view.pages

    def _log_summary(self, run: _LoggedRun, view: RunView, description: str, view_digest: str) -> None:
        """Log the run's scores, and then its name, state and description."""
        logged = self._reread(run)
        self._log_scores(run, view, logged.data.metrics)
        own_text = description + run.tags.get(_TRAININGS_TAG, "")
        if view.id == PARENT and own_text:
            self._try_upload(run, {SUMMARY_FILE: own_text.encode()})
        if OVERVIEW_FILE in description and OVERVIEW_FILE not in run.tags.get(_DESCRIPTION_TAG, ""):
            self._try_upload(run, self._heatmaps.overview(view))
        tags = {
            _STATE_TAG: view.state,
            "mlflow.runName": view.name,
            _SHOWN_TAG: view_digest,
            **_description_tags(run.tags, own_text),
            PAGE_TAG: view.listed,
            _COLOUR_TAG: run.tags.get(_COLOUR_TAG, entries.run_colour(view.id)),
        }
        # A job that is retried loses the reason for its earlier failure.
        if view.reason or _REASON_TAG in run.tags:
            tags[_REASON_TAG] = view.reason or ""
        self._log(run, tags)

    def _log_scores(self, run: _LoggedRun, view: RunView, latest: Mapping[str, float]) -> None:
        """More seeds change a trial's scores. The UI shows a metric's last step, so new scores take the next step."""
        scores = {f"score/{name}": float(score) for name, score in view.scores.items()}
        # As text, NaN equals itself.
        if all(str(latest.get(key)) == str(score) for key, score in scores.items()):
            return
        earlier_rows = [
            row for key in scores.keys() & latest for row in self.client.get_metric_history(run.run_id, key)
        ]
        step = max((row.step for row in earlier_rows), default=-1) + 1
        self._log_rows(run, entries.score_metrics(view.scores, step))

    def _log_rank(self, run: _LoggedRun, view: RunView) -> None:
        """A rank changes more often than the rest of a complete run, so it is written by itself."""
        if view.rank is None or run.deleted:
            return
        tags = {RANK_TAG: f"{view.rank:0{_RANK_DIGITS}}", CHARTED_TAG: str(view.rank <= CHARTED_RANKS).lower()}
        # The leaders' curves share a chart, so they get colours that differ, unless the user has chosen one.
        own_colour = entries.run_colour(view.id)
        if run.tags.get(_COLOUR_TAG) in (own_colour, *_LEADER_COLOURS):
            tags[_COLOUR_TAG] = _LEADER_COLOURS[view.rank - 1] if view.rank <= CHARTED_RANKS else own_colour
        if not tags.items() <= run.tags.items():
            self._log(run, tags)

    def _set_trainings(self, run: _LoggedRun, trainings: str) -> None:
        """Replace the links to final trainings, which end sortsweep's part of the description."""
        self._reread(run)
        own_text = _own_text(run.tags).removesuffix(run.tags.get(_TRAININGS_TAG, "")) + trainings
        self._log(run, {_TRAININGS_TAG: trainings, **_description_tags(run.tags, own_text)})

    def _set_status(self, run: _LoggedRun, status: str) -> None:
        if run.status == status:
            return
        if status == "RUNNING":
            self.client.update_run(run.run_id, status)
        else:
            self.client.set_terminated(run.run_id, status)
        run.status = status

    # Writing.

    # `log_batch` commits its rows and its tags separately, and a kill can come between the two. So no call has both.

    def _log(self, run: _LoggedRun, tags: dict[str, str]) -> None:
        self.client.log_batch(run.run_id, tags=[RunTag(key, value) for key, value in tags.items()])
        run.tags |= tags

    def _log_rows(self, run: _LoggedRun, rows: Sequence[Metric]) -> None:
        # `log_batch` is about 40 times faster than `log_metric`.
        self.client.log_batch(run.run_id, list(rows))

    def _try_upload(self, run: _LoggedRun, content: Mapping[str, bytes]) -> None:
        """Upload artifacts, or else mark the run so that a later `show` uploads them."""
        uploaded = self._uploader.try_upload(self.client, run.run_id, content)
        if not uploaded and _FILES_MISSING_TAG not in run.tags:
            self._log(run, {_FILES_MISSING_TAG: "true"})

    def _upload_missing_files(self, run: _LoggedRun, view: RunView) -> None:
        """The tag does not say which files are missing, so all of them are uploaded again."""
        self._restore(run)
        self._try_upload(run, artifacts.recipe_file(view.recipe) if view.recipe else {})
        if view.id == PARENT:
            self._try_upload(run, {SUMMARY_FILE: _own_text(run.tags).encode()})
        for window in view.windows:
            self._try_upload(run, self._heatmaps.for_window(view, window))
        self._try_upload(run, self._heatmaps.overview(view))
        if not self._uploader.is_paused:
            self.client.delete_tag(run.run_id, _FILES_MISSING_TAG)
            del run.tags[_FILES_MISSING_TAG]


def _own_text(tags: Mapping[str, str]) -> str:
    """sortsweep's part of a run's description. In a run without fingerprints, that is taken to be all of it."""
    description = tags.get(_DESCRIPTION_TAG, "")
    if _OWN_LINES_TAG not in tags:
        return description
    return notes.split_description(description, tags[_OWN_LINES_TAG])[0]


def _description_tags(tags: Mapping[str, str], own_text: str) -> dict[str, str]:
    """The tags that put `own_text` in place of sortsweep's part of the description, in a run that has `tags`."""
    description = tags.get(_DESCRIPTION_TAG, "")
    new_tags = {}
    if _SHOWN_TAG in tags and _OWN_LINES_TAG not in tags:
        new_tags[_EARLIER_DESCRIPTION_TAG] = description
        description = ""
    _, users_note = notes.split_description(description, tags.get(_OWN_LINES_TAG, ""))
    new_description, fingerprints = notes.join_description(own_text, users_note)
    return new_tags | {_DESCRIPTION_TAG: new_description, _OWN_LINES_TAG: fingerprints}


def _has_restarted(run: _LoggedRun, view: RunView) -> bool:
    """Whether the job started again after it was logged, with other training code or on another device."""
    if not view.windows or _FIRST_WINDOW_TAG not in run.tags:
        return False
    return run.tags[_FIRST_WINDOW_TAG] != view.windows[0].key
