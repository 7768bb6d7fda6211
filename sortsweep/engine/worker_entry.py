"""The trainable that Tune is given.

Ray imports this module in every new worker, so it is apart from `engine/tune.py` and its imports of the search.
"""

import gc
import os
from typing import Any

from ray import tune

from sortsweep.engine.job import JobConfig
from sortsweep.engine.trainable import run_job
from sortsweep.utils.process import without_garbage_collection

_THREAD_TIMEOUT = "TUNE_FUNCTION_THREAD_TIMEOUT_S"


def job_resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    job_config = config["job"]
    return tune.PlacementGroupFactory([{"CPU": job_config.cpus, "GPU": job_config.gpus}])


def train_job(config: dict[str, Any], store: Any) -> None:
    """Run one job. Tune calls this in a worker."""
    job = config["job"]
    if _THREAD_TIMEOUT not in os.environ:
        _set_up_worker(job)
    run_job(job, store)


def _set_up_worker(job: JobConfig) -> None:
    # Tune waits this long for a stopped job to clean up. After that it would drop the next job without a callback.
    os.environ[_THREAD_TIMEOUT] = "600"
    # Importing a loop may make a million objects that live as long as the worker. Once those are frozen, a garbage
    # collection looks only at what the jobs have made.
    with without_garbage_collection():
        job.recipe.preset.loop_class()
        gc.freeze()
