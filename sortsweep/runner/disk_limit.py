"""Choosing which weights go when a sweep reaches `sweep.max_disk`: those least likely to be used again."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sortsweep.search import ranking
from sortsweep.search.study import Study
from sortsweep.search.trial import Job, Trial
from sortsweep.store.disk_cap import DiskCap


def disk_cap(study: Study, limit: int) -> DiskCap:
    """A cap of `limit` bytes on the study's windows. It keeps what running jobs need, and the best trial's model."""
    jobs = list(study.jobs.values())
    ranked = ranking.rank_trials(study.trials.values(), study.objectives)
    job_counts = Counter(key for job in jobs for key in job.keys)
    positions = _positions(ranked)

    def expendability(key: str) -> tuple[int, int, int]:
        # A window that several jobs share is likely to be shared again. So are a good trial's, and early ones.
        rank, depth = positions.get(key, (len(ranked), 0))
        return -job_counts[key], rank, depth

    kept = _keys_in_use(jobs, ranked)
    return DiskCap(limit, sorted(job_counts.keys() - kept, key=expendability, reverse=True), kept)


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
