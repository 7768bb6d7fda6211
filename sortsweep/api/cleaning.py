"""`clean`: free stored weights, or delete a sweep."""

import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from sortsweep import files
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.sweep import selection
from sortsweep.sweep.folder import SweepFolder
from sortsweep.sweep.study import FILE_NAME, read_trials
from sortsweep.tracking.recorder import read_ids

_ABANDONED_SECONDS = 3600


def clean(sweep: StrPath | None = None, *, runs: StrPath = DEFAULT_RUNS) -> dict[str, Any]:
    """Free the weights that no best or unfinished trial needs; metrics and maps stay.

    With `sweep`, delete that sweep instead, with its experiments and the windows that are its alone.
    """
    runs_folder = RunsFolder.at(runs)
    if sweep is not None:
        return _delete(runs_folder, SweepFolder.find(runs_folder, sweep))
    # Listed first: a trial records its keys before it stores anything, so a file seen now is accounted for.
    stored = [path for kind in ("weights", "partial") for path in runs_folder.windows.glob(f"*/*.{kind}")]
    needed = _needed_keys(runs_folder)
    doomed = [path for path in stored if path.stem not in needed]
    freed = _remove(doomed) + _remove(_abandoned_writes(runs_folder))
    return {
        "deleted_sweep": None,
        "windows_freed": len(doomed),
        "windows_kept": len(stored) - len(doomed),
        "bytes_freed": freed,
    }


def _study_folders(runs: RunsFolder) -> list[Path]:
    return [path.parent for root in (runs.sweeps, runs.reproductions) for path in root.rglob(FILE_NAME)]


def _needed_keys(runs: RunsFolder) -> set[str]:
    sweeps = {folder.path: folder for folder in SweepFolder.all(runs)}
    needed = set()
    for path in _study_folders(runs):
        trials = read_trials(path)
        kept = [trial for trial in trials if trial.state == "running"]
        if folder := sweeps.get(path):
            kept += filter(None, [folder.winner(trials)[0], *selection.front(trials, folder.space.sweep.objectives)])
        needed |= {key for trial in kept for key in trial.keys}
    return needed | _training_keys(runs, unfinished_only=True)


def _training_keys(runs: RunsFolder, unfinished_only: bool) -> set[str]:
    states = [
        p for p in runs.trained.glob("*/training.json") if not (unfinished_only and p.with_name("result.json").exists())
    ]
    return {key for path in states for key in files.read_json(path)["keys"]}


def _abandoned_writes(runs: RunsFolder) -> list[Path]:
    found = []
    for path in runs.windows.glob("*/.*.tmp"):
        with suppress(FileNotFoundError):
            found += [path] if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS else []
    return found


def _remove(paths: list[Path]) -> int:
    freed = 0
    for path in paths:
        with suppress(FileNotFoundError):
            size = path.stat().st_size
            path.unlink()
            freed += size
    return freed


def _delete(runs: RunsFolder, folder: SweepFolder) -> dict[str, Any]:
    studies, freed = [folder.path, folder.confirmation_folder], 0
    with files.exclusively(folder.path, f"the sweep {folder.name!r}"):
        keys = {key for path in studies for trial in read_trials(path) for key in trial.keys}
        stored = [path for path in runs.windows.glob("*/*.*") if path.stem in keys]
        for ids in map(read_ids, studies):
            if ids["experiment"] and ids["uri"] is None and runs.database.exists():
                from sortsweep.tracking.removal import remove_experiment

                freed += remove_experiment(runs, ids["experiment"])
        freed += sum(path.stat().st_size for path in folder.path.rglob("*") if path.is_file())
        shutil.rmtree(folder.path.rename(runs.root / f".deleted-{uuid.uuid4().hex}"))  # never half a sweep
    in_use = {key for path in _study_folders(runs) for trial in read_trials(path) for key in trial.keys}
    in_use |= _training_keys(runs, unfinished_only=False)
    doomed = [path for path in stored if path.stem not in in_use]
    return {
        "deleted_sweep": folder.name,
        "windows_freed": len({path.stem for path in doomed}),
        "windows_kept": len(keys & in_use),
        "bytes_freed": freed + _remove(doomed),
    }
