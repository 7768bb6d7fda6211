"""One MLflow experiment, kept equal to what sortsweep has recorded.

MLflow is a view of the study and the window store. Every method here may be repeated after a kill at any
point without doubling a run, a metric row or an image; that is also how MLflow catches up after an outage.
"""

import colorsys
import json
import logging
import math
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from sortsweep.config import dotted_keys, schedule
from sortsweep.config.schema import Recipe
from sortsweep.config.yaml_io import to_yaml
from sortsweep.errors import describe
from sortsweep.results import own_metrics
from sortsweep.store.windows import FolderStore, WindowRecord, WindowResult
from sortsweep.tracking import descriptions
from sortsweep.tracking.database import open_database
from sortsweep.tracking.images import window_files
from sortsweep.tracking.view import GROUP_TAG, RunView, page_key
from sortsweep.utils.files import digest
from sortsweep.utils.folders import RunsFolder

_STATUS = {"running": "RUNNING", "complete": "FINISHED", "failed": "FAILED"}  # the others: KILLED
_MAIN_KEYS = ("seed", "training.lr", "training.lr_coupling", "curriculum.control")
_PICTURES_KEPT = 64
_FILES_RETRY_SECONDS = 60
_ID, _STATE, _FIRST, _SHOWN = (f"sortsweep.{name}" for name in ("id", "state", "first_window", "shown"))
_NO_FILES, _SCORED, _TRAININGS = (f"sortsweep.{name}" for name in ("files_missing", "scored", "trainings"))
_NOTE = "mlflow.note.content"
Warn = Callable[[str], None]
logger = logging.getLogger("sortsweep")


@dataclass
class _Known:
    """What MLflow is known to hold of a run."""

    run_id: str
    tags: dict[str, str]
    status: str
    deleted: bool = False
    windows: int | None = None

    @classmethod
    def of(cls, run: Run) -> "_Known":
        return cls(run.info.run_id, dict(run.data.tags), run.info.status, run.info.lifecycle_stage == "deleted")


class Experiment:
    """The runs of one `group` (a sweep, or a training) in the experiment `name`."""

    def __init__(self, runs: RunsFolder, uri: str | None, name: str, group: str, warn: Warn = logger.warning) -> None:
        self.uri, self.warn, self._no_files_until = uri or open_database(runs, warn), warn, 0.0
        self.client = MlflowClient(self.uri)
        self.store, self.group = FolderStore(runs.windows), group
        local = self.uri.startswith("sqlite:")  # no server chooses for it, and MLflow would take ./mlruns
        self.id = self._open(name, (runs.artifacts / uuid.uuid4().hex[:12]).as_uri() if local else None)
        self._known: dict[str, _Known] = {}
        self._pictures: dict[str, dict[str, bytes]] = {}  # trials that share a window share its picture
        page = None
        while page is None or page.token:
            page = self.client.search_runs(
                [self.id],
                f"tags.`{GROUP_TAG}` = '{group}'",
                ViewType.ALL,
                page_token=None if page is None else page.token,
            )
            self._known |= {run.data.tags[_ID]: _Known.of(run) for run in page}

    def _open(self, name: str, location: str | None) -> str:
        found = self.client.get_experiment_by_name(name)
        if found is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its GenAI view
            return str(self.client.create_experiment(name, location, kind))
        if found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    def show(self, view: RunView, parent: str | None = None) -> str:
        """Bring one run up to date, and return its id."""
        run = self._known.get(view.id)
        first = view.windows[0].key if view.windows else None
        if run and first and run.tags.get(_FIRST, first) != first:
            self._discard(run)  # it began again, with other training code or on another device
            run = None
        run = run or self._create(view, parent)
        if _NO_FILES in run.tags and time.monotonic() >= self._no_files_until:
            self._upload_again(run, view)
        note, status = self._note(view, parent, run), _STATUS.get(view.state, "KILLED")
        shown = digest([view.name, view.state, len(view.windows), note, view.scores, view.pages])
        if run.tags.get(_SHOWN) == shown and run.status == status:
            return run.run_id
        self._revive(run)
        if _SHOWN not in run.tags and view.recipe:
            self._describe(run, view.recipe, view.params)
        if run.windows is None:
            run.windows = len(self.client.get_metric_history(run.run_id, "window/lambda"))
        if run.windows and "mlflow.runColor" not in run.tags:  # logged by 0.1
            self._log(run, {}, [_log_lambda(window) for window in view.windows[: run.windows]])
        for window in view.windows[run.windows :]:
            self._log_window(run, view, window)
        for name, state in view.pages.items():
            within = f"tags.`{GROUP_TAG}` = '{self.group}' and {state['searchFilter']}"
            key = f"mlflow.sharedViewState.{page_key(self.group, name)}"
            self.client.set_experiment_tag(self.id, key, json.dumps(state | {"searchFilter": within}))
        tags = {_STATE: view.state, "mlflow.runName": view.name, _SHOWN: shown, _NOTE: note}
        tags |= {"sortsweep.listed": view.listed, "mlflow.runColor": run.tags.get("mlflow.runColor", _colour(view.id))}
        if view.reason or "sortsweep.reason" in run.tags:
            tags["sortsweep.reason"] = view.reason or ""
        rows, step = [], int(run.tags.get(_SCORED, "-1 ").split()[0]) + 1
        if view.scores and not run.tags.get(_SCORED, "").endswith(mark := digest(view.scores)):
            tags[_SCORED] = f"{step} {mark}"  # more seeds change a score, and the UI shows that of the last step
            rows = [
                Metric(f"score/{name}", value, int(time.time() * 1000), step) for name, value in view.scores.items()
            ]
        self._log(run, tags, rows)
        if run.status != status and status == "RUNNING":
            self.client.update_run(run.run_id, status)
        elif run.status != status:
            self.client.set_terminated(run.run_id, status)
        run.status = status
        return run.run_id

    def address(self, run_id: str) -> str:
        """Within the UI, wherever that is served."""
        return f"#/experiments/{self.id}/runs/{run_id}"

    def _note(self, view: RunView, parent: str | None, run: _Known) -> str:
        def address(found: re.Match[str]) -> str:
            return self.address(self._known[found[1]].run_id if found[1] in self._known else "")

        note = re.sub(r"<<([-\w]+)>>", address, descriptions.run_description(view, parent is not None))
        return (note + run.tags.get(_TRAININGS, ""))[:5000]

    def link_training(self, view_id: str, name: str, address: str) -> str | None:
        """Add a link to a trial's description, once. Returns the trial's own address."""
        if (run := self._known.get(view_id)) is None or run.deleted:
            return None
        if (
            line := f"\n\nTrained to the end as [{descriptions.escape_markdown(name)}]({address})."
        ) not in run.tags.get(_TRAININGS, ""):
            self._log(run, {key: (run.tags.get(key, "") + line)[:5000] for key in (_TRAININGS, _NOTE)})
        return self.address(run.run_id)

    def run_id(self, view_id: str) -> str:
        return self._known[view_id].run_id

    def attach(self, view_id: str, content: Mapping[str, bytes]) -> None:
        """Write or replace a run's artifacts, by path."""
        run = self._known[view_id]
        self._revive(run)
        self._upload(run.run_id, content)

    def _create(self, view: RunView, parent: str | None) -> _Known:
        tags = {GROUP_TAG: self.group, _ID: view.id, "mlflow.runColor": _colour(view.id)}
        tags |= {"mlflow.parentRunId": parent} if parent else {}
        run = self._known[view.id] = _Known.of(self.client.create_run(self.id, tags=tags, run_name=view.name))
        run.windows = 0
        return run

    def _revive(self, run: _Known) -> None:
        if run.deleted:
            self.client.restore_run(run.run_id)
            run.deleted = False

    def _discard(self, run: _Known) -> None:
        self._revive(run)
        self.client.set_terminated(run.run_id, "KILLED")
        self.client.delete_tag(run.run_id, GROUP_TAG)
        self.client.delete_run(run.run_id)

    def _describe(self, run: _Known, recipe: Recipe, searched: Mapping[str, object]) -> None:
        listed = schedule.with_explicit_lists(recipe).to_dict()
        values = dotted_keys.flatten(listed) | dotted_keys.flatten(recipe.to_dict())
        # The UI prints every param above a run's heatmap, so the whole recipe would push it out of sight.
        chosen = searched or {key: values[key] for key in _MAIN_KEYS if key in values}
        params = [Param(key, str(value)[:6000]) for key, value in chosen.items()]
        tags = [RunTag(f"recipe.{key}", str(value)[:5000]) for key, value in values.items() if _is_short(key)]
        self._offer(run, _recipe_file(recipe))
        self.client.log_batch(run.run_id, params=params, tags=tags)

    def _stored(self, key: str, window: WindowResult | None) -> dict[str, bytes]:
        """A window that has been lost from the store still has its scores logged."""
        if (record := WindowRecord.read(self.store, key)) is None:
            return {}
        self._pictures[key] = self._pictures.pop(key, {}) or window_files(record.maps, window)
        if len(self._pictures) > _PICTURES_KEPT:
            del self._pictures[next(iter(self._pictures))]
        return self._pictures[key]

    def _window_files(self, view: RunView, window: WindowResult) -> dict[str, bytes]:
        untrained = self._stored(view.untrained_key, None) if view.untrained_key and window.number == 1 else {}
        return self._stored(window.key, window) | untrained

    def _offer(self, run: _Known, content: Mapping[str, bytes]) -> None:
        """The artifact store is another service than the scores', and may fail alone."""
        try:
            if time.monotonic() >= self._no_files_until:
                return self._upload(run.run_id, content)
        except Exception as error:
            place = self.client.get_run(run.run_id).info.artifact_uri.rsplit("/", 2)[0]  # raises if all is down
            self._no_files_until = time.monotonic() + _FILES_RETRY_SECONDS
            self.warn(
                f"MLflow gets the scores, but no heatmaps or other files, which go to {place} ({describe(error)}). "
                "Once that is mended, the same command logs them"
            )
        if _NO_FILES not in run.tags:
            self._log(run, {_NO_FILES: "true"})

    def _upload_again(self, run: _Known, view: RunView) -> None:
        self._revive(run)
        self._offer(run, _recipe_file(view.recipe) if view.recipe else {})
        for window in view.windows:
            self._offer(run, self._window_files(view, window))
        if time.monotonic() >= self._no_files_until:
            self.client.delete_tag(run.run_id, _NO_FILES)
            del run.tags[_NO_FILES]

    def _log_window(self, run: _Known, view: RunView, window: WindowResult) -> None:
        tags = {_FIRST: window.key, "mlflow.loggedImages": "True"} if window.number == 1 else {}
        record = WindowRecord.read(self.store, window.key)
        self._offer(run, self._window_files(view, window))
        values = {
            "window/lambda": window.lam,
            "window/lr": window.lr,
            "window/accuracy": window.window["accuracy"],
            "window/error": window.window["error"],
            "target/accuracy": window.metrics["accuracy"],
            "target/error": window.metrics["error"],
            "target/precision_limit": window.metrics["precision_limit"],
            "cost/flops": window.metrics["flops"],
            "cost/seconds": sum(earlier.seconds for earlier in view.windows[: window.number]),
        }
        values |= {f"target/{name}": dict(window.metrics)[name] for name in own_metrics(window.metrics)}  # type: ignore[misc]
        now = int(time.time() * 1000)
        rows = [Metric(key, float(value), now, window.number) for key, value in values.items() if value is not None]
        rows.append(_log_lambda(window))
        if record:
            steps = record.loss_steps + (window.steps - record.loss_steps[-1])
            rows += [Metric("train/loss", float(y), now, int(x)) for x, y in zip(steps, record.losses, strict=True)]
        self._log(run, tags, rows)  # last, and in one transaction: these rows say that the window is logged
        run.windows = window.number

    def _log(self, run: _Known, tags: dict[str, str], rows: list[Metric] | None = None) -> None:
        self.client.log_batch(run.run_id, rows or [], tags=[RunTag(*pair) for pair in tags.items()])
        run.tags |= tags

    def _upload(self, run_id: str, content: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, data in content.items():
                path = Path(folder, name)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(data)
            self.client.log_artifacts(run_id, folder)


def _recipe_file(recipe: Recipe) -> dict[str, bytes]:
    return {"recipe.yaml": to_yaml(schedule.with_explicit_lists(recipe).to_dict()).encode()}


def _is_short(key: str) -> bool:
    """And fit to name a tag. The user's code is in `recipe.yaml`."""
    return bool(re.fullmatch(r"[\w.]{1,200}", key)) and not re.match(r"\w+\.\w*(source|files)", key)


def _log_lambda(window: WindowResult) -> Metric:
    """The UI's axes are linear, where most windows would lie on zero. MLflow drops a row that it already has."""
    return Metric("window/log10_lambda", math.log10(window.lam), 0, window.number)


def _colour(view_id: str) -> str:
    """Steps of the golden angle keep neighbouring trials apart."""
    number = int(view_id) if view_id.lstrip("-").isdecimal() else 0
    red, green, blue = colorsys.hls_to_rgb(number * 0.381966 % 1, (0.45, 0.3, 0.6)[number % 3], 0.75)
    return f"#{round(255 * red):02x}{round(255 * green):02x}{round(255 * blue):02x}"
