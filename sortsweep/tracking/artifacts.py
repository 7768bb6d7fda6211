"""A run's artifacts: making the files, and uploading them to a store that may be down."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from sortsweep.config import schedule
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.config.yaml_io import recipe_to_yaml
from sortsweep.errors import describe
from sortsweep.reports.pictures import has_mark, spread_evenly
from sortsweep.store.windows import FolderStore, WindowRecord, WindowResult
from sortsweep.tracking.images import side_by_side, window_files
from sortsweep.tracking.view import OVERVIEW_FILE, RunView, heatmap_path

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MAX_CACHED_WINDOWS = 64
_MAX_OVERVIEW_WINDOWS = 10
_RETRY_SECONDS = 60


def recipe_file(recipe: Recipe) -> dict[str, bytes]:
    return {"recipe.yaml": recipe_to_yaml(schedule.with_explicit_lists(recipe)).encode()}


class HeatmapFiles:
    """Draws the heatmaps of stored windows. The latest are cached, since jobs that share a window share its files."""

    def __init__(self, store: FolderStore) -> None:
        self._store = store
        self._cache: dict[tuple[str, Objective, bool], dict[str, bytes]] = {}

    def for_window(self, view: RunView, window: WindowResult) -> dict[str, bytes]:
        """The window's files by artifact path. The first window also brings those of the untrained model."""
        objective = view.objective_for(window)
        untrained = {}
        if window.number == 1 and view.untrained_key:
            untrained = self._draw(view.untrained_key, None, objective, view.recipe)
        return self._draw(window.key, window, objective, view.recipe) | untrained

    def overview(self, view: RunView) -> dict[str, bytes]:
        """One picture of a complete job's windows, by its artifact path."""
        windows = [window for window in view.windows if window.has_picture and view.state == "complete"]
        pictures = []
        for window in spread_evenly(windows, _MAX_OVERVIEW_WINDOWS):
            content = self._draw(window.key, window, view.objective_for(window), view.recipe)
            pictures += [content[heatmap_path(window.number)]] if content else []
        return {OVERVIEW_FILE: side_by_side(pictures)} if pictures else {}

    def _draw(
        self, key: str, window: WindowResult | None, objective: Objective, recipe: Recipe | None
    ) -> dict[str, bytes]:
        record = WindowRecord.read(self._store, key)
        if record is None:  # A window that was lost from the store has no files, but its scores are still logged.
            return {}
        marked = recipe is None or has_mark(recipe)
        cache_key = (key, objective, marked)
        # Removing and inserting a key moves it to the end, so the first key is the least recently used.
        content = self._cache.pop(cache_key, None)
        if content is None:
            style = recipe.preset.picture_style(record.picture) if recipe else None
            content = window_files(record.picture, window, objective, style, marked=marked)
        self._cache[cache_key] = content
        if len(self._cache) > _MAX_CACHED_WINDOWS:
            del self._cache[next(iter(self._cache))]
        return content


def upload(client: "MlflowClient", run_id: str, content: Mapping[str, bytes]) -> None:
    """Write or replace artifacts. `content` is keyed by artifact path."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in content.items():
            path = Path(folder, name)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)
        client.log_artifacts(run_id, folder)


class TolerantUploader:
    """Uploads artifacts, and pauses for a minute after a failure instead of raising.

    MLflow keeps artifacts in a different service from metrics, such as a bucket, and that service can fail alone.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._paused_until = 0.0

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def try_upload(self, client: "MlflowClient", run_id: str, content: Mapping[str, bytes]) -> bool:
        """Return whether the files were uploaded. Raises an error only if the tracking server is down too."""
        if self.is_paused:
            return False
        try:
            upload(client, run_id, content)
        except Exception as error:
            # If the whole of MLflow is down, this call raises, and the recorder deals with the outage.
            location = client.get_run(run_id).info.artifact_uri.rsplit("/", 2)[0]
            self._paused_until = time.monotonic() + _RETRY_SECONDS
            self._warn(
                f"MLflow gets the scores, but no heatmaps or other files, which go to {location} ({describe(error)}). "
                "Once that is fixed, the same command logs them"
            )
            return False
        return True
