"""The trainable that Tune is given.

Ray imports this module in every new worker, so it is apart from `engine/tune.py` and its imports of the search.
"""

import gc
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from ray import tune

from sortsweep.utils.process import without_garbage_collection


def job_resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    job_config = config["job"]
    return tune.PlacementGroupFactory([{"CPU": job_config.cpus, "GPU": job_config.gpus}])


def train_job(config: dict[str, Any], store: Any) -> None:
    """Run one job. Tune calls this in a worker."""
    run_job = _set_up_worker()
    run_job(config["job"], store)


@cache
def _set_up_worker() -> Callable[..., None]:
    """Import the training code, which the driver must not do since it imports torch, and return `run_job`."""
    # Tune waits this long for a stopped job to clean up. After that it would drop the next job without a callback.
    os.environ["TUNE_FUNCTION_THREAD_TIMEOUT_S"] = "600"
    # The imports make a million objects that live as long as the worker. Once those are frozen, a garbage collection
    # looks only at what the jobs have made.
    with without_garbage_collection():
        from sortsweep.engine.trainable import run_job

        gc.freeze()
    return run_job
