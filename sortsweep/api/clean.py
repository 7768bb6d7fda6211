"""`clean`: free stored weights, or delete a sweep."""

import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sortsweep.errors import SortsweepError
from sortsweep.results import CleanResult
from sortsweep.search import ranking
from sortsweep.search.study import FILE_NAME, read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state

_ABANDONED_SECONDS = 3600


@restore_process_state()
def clean(sweep: StrPath | None = None, *, runs: StrPath = DEFAULT_RUNS) -> CleanResult:
    """Free the weights that no best or unfinished trial needs; metrics and maps stay.

    With `sweep`, delete that sweep instead, with its experiments and the windows that are its alone.
    """
    runs_folder = RunsFolder.at(runs)
    if sweep is not None:
        return _delete(runs_folder, SweepFolder.find(runs_folder, sweep))
    # Listed first, so that a running trial's keys are known by the time that they are read. Only a first window that
    # ends within the driver's half-second tick can slip through, and its weights are then trained again if needed.
    stored = [path for kind in ("weights", "partial") for path in runs_folder.windows.glob(f"*/*.{kind}")]
    uses = _uses(runs_folder)
    # What an unreadable sweep needs is not known, so then only windows known to be others' go.
    doomed = [p for p in stored if p.stem not in uses.needed and (p.stem in uses.known or not uses.unreadable)]
    return {
        "deleted_sweep": None,
        "windows_freed": len(doomed),
        "windows_kept": len(stored) - len(doomed),
        "bytes_freed": _remove([*doomed, *_abandoned_writes(runs_folder)]),
        "unreadable": uses.unreadable,
    }


@dataclass
class _Uses:
    known: set[str] = field(default_factory=set)
    """The keys of every trial and training."""
    needed: set[str] = field(default_factory=set)
    """Those of the best and the unfinished ones."""
    unreadable: dict[str, str] = field(default_factory=dict)


def _uses(runs: RunsFolder) -> _Uses:
    uses, sweeps = _Uses(), {folder.path: folder for folder in SweepFolder.all(runs)}
    for path in (path.parent for root in (runs.sweeps, runs.reproductions) for path in root.rglob(FILE_NAME)):
        try:
            folder = sweeps.get(path)
            trials = folder.trials() if folder else read_trials(path)
            jobs = [job for trial in trials for job in trial.jobs]
            kept = [job for job in jobs if job.state == "running"]
            if folder:
                kept += [trial.first_job for trial in ranking.pareto_front(trials, folder.space.sweep.objectives)]
        except SortsweepError as error:
            uses.unreadable[path.name] = str(error)
            continue
        uses.known |= {key for job in jobs for key in job.keys}
        uses.needed |= {key for trial in kept for key in trial.keys}
    for path in runs.trained.glob("*/training.json"):
        uses.known.update(keys := files.read_json(path)["keys"])
        uses.needed.update([] if path.with_name("result.json").exists() else keys)
    return uses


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


def _delete(runs: RunsFolder, folder: SweepFolder) -> CleanResult:
    keys, freed = set[str](), 0
    with folder.lock():
        for study in (folder.path, folder.confirmation_folder):
            with suppress(SortsweepError):  # a damaged sweep can be deleted too
                keys |= {key for trial in read_trials(study) for job in trial.jobs for key in job.keys}
        if runs.database.exists():
            from sortsweep.tracking.database import remove_experiments

            freed += remove_experiments(runs, folder.name)
        stored = [path for path in runs.windows.glob("*/*.*") if path.stem in keys]
        freed += sum(path.stat().st_size for path in folder.path.rglob("*") if path.is_file())
        shutil.rmtree(folder.path.rename(runs.root / f".deleted-{uuid.uuid4().hex}"))  # never half a sweep
    uses = _uses(runs)
    doomed = [path for path in stored if path.stem not in uses.known and not uses.unreadable]
    return {
        "deleted_sweep": folder.name,
        "windows_freed": len({path.stem for path in doomed}),
        "windows_kept": len(keys & uses.known),
        "bytes_freed": freed + _remove(doomed),
        "unreadable": uses.unreadable,
    }
