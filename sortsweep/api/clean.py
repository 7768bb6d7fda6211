"""`clean`: free the disk space of stored weights, or delete a sweep.

All sweeps and trainings share one store of windows, so a window's files are deleted only after finding out who else
uses its key. Each file in the store is named after its key.
"""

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
from sortsweep.search.trial import Job, all_jobs
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state

_ABANDONED_SECONDS = 3600
"""A temporary file that is older than this was left by a process that died while writing it."""


@restore_process_state()
def clean(sweep: StrPath | None = None, *, runs: StrPath = DEFAULT_RUNS) -> CleanResult:
    """Delete the stored weights that are not needed, or delete one whole sweep.

    Without `sweep`, the weights of each sweep's best trial or Pareto front are kept, as are those of unfinished jobs
    and trainings. Metrics, maps and saved models always stay. So do the arrays in `globals/`, since a recipe or a
    model outside the runs folder may need them. This is safe while a sweep is running.

    Args:
        sweep: The name or file of a sweep to delete, without asking. Its MLflow experiments in the runs folder go
            with it, and so do the windows that nothing else uses.
        runs: The runs folder.

    Returns:
        The numbers of `windows_freed`, `windows_kept` and `bytes_freed`, the name of the `deleted_sweep`, and the
        error of each `unreadable` sweep. Whatever an unreadable sweep might need is kept.
    """
    runs_folder = RunsFolder.at(runs)
    if sweep is None:
        return _free_weights(runs_folder)
    return _delete_sweep(runs_folder, SweepFolder.find(runs_folder, sweep))


@dataclass
class _KeyUsage:
    """Which keys of the window store the runs folder refers to."""

    used: set[str] = field(default_factory=set)
    """The keys of every job and every final training."""
    needed: set[str] = field(default_factory=set)
    """The keys whose weights must stay: those of the best trials, and of unfinished jobs and trainings."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The error of each study that could not be read, by the name of its folder."""

    def may_free_weights(self, key: str) -> bool:
        if key in self.needed:
            return False
        # A key that no readable study uses may belong to an unreadable one.
        return key in self.used or not self.unreadable


def _free_weights(runs: RunsFolder) -> CleanResult:
    # The files are listed before the studies are read, so that a running job's keys are in its study by then.
    # The driver records them within half a second. If a first window ends sooner than that, its weights may be
    # deleted, and are trained again when they are needed.
    weight_files = [*runs.windows.glob("*/*.weights"), *runs.windows.glob("*/*.partial")]
    usage = _read_key_usage(runs)
    to_delete = [path for path in weight_files if usage.may_free_weights(path.stem)]
    bytes_freed = _delete_files([*to_delete, *_abandoned_writes(runs)])
    return {
        "deleted_sweep": None,
        "windows_freed": len(to_delete),
        "windows_kept": len(weight_files) - len(to_delete),
        "bytes_freed": bytes_freed,
        "unreadable": usage.unreadable,
    }


def _delete_sweep(runs: RunsFolder, folder: SweepFolder) -> CleanResult:
    bytes_freed = 0
    with folder.lock():
        keys = _keys_of_sweep(folder)
        if runs.database.exists():
            from sortsweep.tracking.database import remove_experiments  # MLflow takes seconds to import.

            bytes_freed += remove_experiments(runs, folder.name)
        window_files = [path for path in runs.windows.glob("*/*.*") if path.stem in keys]
        bytes_freed += sum(path.stat().st_size for path in folder.path.rglob("*") if path.is_file())
        # The folder is moved away first, so that an interruption cannot leave half a sweep.
        moved_folder = folder.path.rename(runs.root / f".deleted-{uuid.uuid4().hex}")
        shutil.rmtree(moved_folder)

    usage = _read_key_usage(runs)
    # An unreadable sweep may use any of these windows.
    to_delete = [] if usage.unreadable else [path for path in window_files if path.stem not in usage.used]
    bytes_freed += _delete_files(to_delete)
    return {
        "deleted_sweep": folder.name,
        "windows_freed": len({path.stem for path in to_delete}),
        "windows_kept": len(keys & usage.used),
        "bytes_freed": bytes_freed,
        "unreadable": usage.unreadable,
    }


def _keys_of_sweep(folder: SweepFolder) -> set[str]:
    """The keys of the sweep's jobs, and of the jobs of its confirmation."""
    keys: set[str] = set()
    for study_folder in (folder.path, folder.confirmation_folder):
        with suppress(SortsweepError):  # A damaged sweep can be deleted too.
            keys |= _keys_of(all_jobs(read_trials(study_folder)))
    return keys


def _keys_of(jobs: list[Job]) -> set[str]:
    return {key for job in jobs for key in job.keys}


def _read_key_usage(runs: RunsFolder) -> _KeyUsage:
    """Read the studies of all sweeps, confirmations and reproductions, and the state of every final training."""
    usage = _KeyUsage()
    sweeps = {folder.path: folder for folder in SweepFolder.all(runs)}
    for study_file in [*runs.sweeps.rglob(FILE_NAME), *runs.reproductions.rglob(FILE_NAME)]:
        study_folder = study_file.parent
        try:
            jobs, needed_jobs = _read_jobs(study_folder, sweeps.get(study_folder))
        except SortsweepError as error:
            usage.unreadable[study_folder.name] = str(error)
            continue
        usage.used |= _keys_of(jobs)
        usage.needed |= _keys_of(needed_jobs)

    for training_file in runs.trained.glob("*/training.json"):
        keys = files.read_json(training_file)["keys"]
        usage.used.update(keys)
        has_finished = training_file.with_name("result.json").exists()
        if not has_finished:
            usage.needed.update(keys)
    return usage


def _read_jobs(study_folder: Path, sweep: SweepFolder | None) -> tuple[list[Job], list[Job]]:
    """A study's jobs, and the ones among them whose weights must stay.

    `sweep` is None for the study of a confirmation or a reproduction, which has no best trial.
    """
    trials = read_trials(study_folder) if sweep is None else sweep.trials()
    jobs = all_jobs(trials)
    needed_jobs = [job for job in jobs if job.state == "running"]
    if sweep is not None:
        best_trials = ranking.leaders(trials, sweep.space.sweep.objectives)
        needed_jobs += [trial.first_job for trial in best_trials]
    return jobs, needed_jobs


def _abandoned_writes(runs: RunsFolder) -> list[Path]:
    abandoned = []
    for path in runs.windows.glob("*/.*.tmp"):
        with suppress(FileNotFoundError):  # A running sweep may have just finished writing it.
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                abandoned.append(path)
    return abandoned


def _delete_files(paths: list[Path]) -> int:
    """Returns the number of bytes that were freed. A file that is already gone counts for nothing."""
    bytes_freed = 0
    for path in paths:
        with suppress(FileNotFoundError):
            size = path.stat().st_size
            path.unlink()
            bytes_freed += size
    return bytes_freed
