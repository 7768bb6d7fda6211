"""Keeping a sweep within `sweep.max_disk`, by deleting the weights that are least likely to be used again."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from sortsweep.search import ranking
from sortsweep.search.study import Study
from sortsweep.search.trial import Job, Trial
from sortsweep.store.windows import FolderStore


def free_weights(study: Study, store: FolderStore, limit: int, protected_keys: Iterable[str]) -> None:
    """Delete weights until those of the study's windows take at most `limit` bytes. Scores and maps are kept.

    The weights that running jobs need, the best trial's final weights, and those of `protected_keys` always stay.
    """
    jobs = list(study.jobs.values())
    ranked = ranking.rank_trials(study.trials.values(), study.objectives)
    job_counts = Counter(key for job in jobs for key in job.keys)
    sizes = _weight_sizes(store, job_counts)
    positions = _positions(ranked)

    def expendability(key: str) -> tuple[int, int, int]:
        # A window that several jobs share is likely to be shared again. So are a good trial's, and early ones.
        rank, depth = positions.get(key, (len(ranked), 0))
        return -job_counts[key], rank, depth

    kept = set(protected_keys) | _keys_in_use(jobs, ranked)
    total = sum(sizes.values())
    for key in sorted(sizes.keys() - kept, key=expendability, reverse=True):
        if total <= limit:
            break
        store.path(key, "weights").unlink(missing_ok=True)
        total -= sizes[key]


def _weight_sizes(store: FolderStore, keys: Iterable[str]) -> dict[str, int]:
    """The size in bytes of each key's weights, for the keys that have any."""
    sizes = {}
    for key in keys:
        with suppress(FileNotFoundError):
            sizes[key] = store.path(key, "weights").stat().st_size
    return sizes


def _positions(ranked: Sequence[Trial]) -> dict[str, tuple[int, int]]:
    """For each key, the rank of the best trial that has it, and its index in that trial's schedule."""
    positions: dict[str, tuple[int, int]] = {}
    for rank, trial in enumerate(ranked):
        for depth, key in enumerate(trial.first_job.keys):
            positions.setdefault(key, (rank, depth))
    return positions


def _keys_in_use(jobs: Iterable[Job], ranked: Sequence[Trial]) -> set[str]:
    """The newest window of each running job with those still to come, and the last window of the best trial."""
    keys = set()
    for job in jobs:
        if job.state == "running":
            keys.update(job.keys[len(job.windows) :])
    if ranked:
        keys.update(ranked[0].first_job.keys[-1:])
    return keys
