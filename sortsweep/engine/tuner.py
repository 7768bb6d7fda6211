"""A new Tuner for each launch: the study is the record, and Tune's own snapshots would lag behind it."""

import logging
import uuid
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray import tune

from sortsweep.engine.launch import Launch, Pruner, StudySearcher, Watcher
from sortsweep.host import environment

_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the searcher limits them
    "RAY_AIR_NEW_OUTPUT": "0",
}


def curriculum(config: dict[str, Any], store: Any) -> None:
    from sortsweep.engine.trainable import run_trial  # here, so that the driver never imports torch

    run_trial(config["job"], store)


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return tune.PlacementGroupFactory([{"CPU": config["job"].cpus, "GPU": config["job"].gpus}])


def run(launch: Launch, scratch: Path, callbacks: Sequence[tune.Callback]) -> None:
    """Until no trial is left, or the ledger stops. Tune prints its table where sortsweep's log is on."""
    table = tune.CLIReporter(
        metric_columns=["window", "lambda", "accuracy", "error"],
        parameter_columns=list(launch.ledger.proposer.ranges) or ["job"],
        max_report_frequency=60,
    )
    with environment(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the files that we turned off
        try:
            tune.Tuner(
                tune.with_resources(tune.with_parameters(curriculum, store=launch.store), _resources),
                tune_config=tune.TuneConfig(
                    search_alg=StudySearcher(launch),
                    scheduler=Pruner(launch),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_name_creator=lambda trial: f"trial_{trial.config['job'].number}",
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name=uuid.uuid4().hex[:8],
                    storage_path=str(scratch / "tune"),
                    verbose=1 if logging.getLogger(__name__).isEnabledFor(logging.INFO) else 0,
                    progress_reporter=table,
                    callbacks=[Watcher(launch), *callbacks],
                ),
            ).fit()
        except Exception as error:
            if not launch.ledger.stopped_at:
                launch.ledger.stop(error)
