"""`sweep.max_disk`: freeing the weights that are least likely to be used again."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from sortsweep.search import ranking
from sortsweep.search.study import Study
from sortsweep.store.windows import FolderStore


def free_weights(study: Study, store: FolderStore, limit: int, spared: Iterable[str]) -> None:
    """Running trials keep their newest weights, the best trial its last, and `spared` stay too."""
    ranked, jobs = ranking.rank_trials(study.trials.values(), study.objectives), study.jobs.values()
    running = (job.keys[len(job.windows) :] for job in jobs if job.state == "running")
    kept = {
        *spared,
        *(key for keys in running for key in keys),
        *(key for trial in ranked[:1] for key in trial.first_job.keys[-1:]),
    }
    users, sizes = Counter(key for job in jobs for key in job.keys), {}
    for key in users:
        with suppress(FileNotFoundError):
            sizes[key] = store.path(key, "weights").stat().st_size
    # A window that several trials share is likely to be shared again; so are a good trial's, and early ones.
    place = {
        key: (rank, depth)
        for rank, t in reversed(list(enumerate(ranked)))
        for depth, key in enumerate(t.first_job.keys)
    }
    left = sum(sizes.values())
    for key in sorted(
        sizes.keys() - kept, key=lambda key: (-users[key], place.get(key, (len(ranked), 0))), reverse=True
    ):
        if left > limit:
            store.path(key, "weights").unlink(missing_ok=True)
            left -= sizes[key]
