"""The trainable: one full curriculum, with the driver as its store."""

import gc
import os
import socket
import time
import traceback
from typing import Any

import torch
from ray import tune

from sortsweep.config import cost
from sortsweep.errors import describe
from sortsweep.sorting.evaluation import Evaluator
from sortsweep.sweep import mailbox
from sortsweep.sweep.job import Job, version
from sortsweep.training.curriculum import CurriculumRun, Observer, Paused
from sortsweep.training.results import WindowResult
from sortsweep.training.runtime import choose_runtime
from sortsweep.training.store import Kind
from sortsweep.training.window import Diverged

_POLL_SECONDS = 0.1
_BOX = (0.05, 0.25, 0.5, 0.75, 0.95)


class _Pruned(Exception):
    pass


class _Driver(Observer):
    """Both the store and the observer of a curriculum."""

    def __init__(self, name: str, ticket: str) -> None:
        self.name, self.ticket = name, ticket

    def call(self, method: str, *arguments: Any) -> Any:
        return mailbox.call(self.name, self.ticket, method, *arguments)

    def get(self, key: str, kind: Kind) -> bytes | None:
        return self.call("get", key, kind)

    def put(self, key: str, kind: Kind, content: bytes) -> None:
        self.call("put", key, kind, content)

    def begin(self, keys: list[str]) -> None:
        self.call("begin", keys)

    def claim(self, key: str) -> None:
        while not self.call("claim", key):
            time.sleep(_POLL_SECONDS)

    def beat(self, steps: int) -> bool:
        return bool(self.call("beat", steps))

    def window_done(self, result: WindowResult) -> None:
        if not self.call("window_done", result):
            raise _Pruned

    def note(self, message: str) -> None:
        self.call("note", message)


def run_trial(config: dict[str, Any]) -> None:
    driver = _Driver(config["mailbox"], config["ticket"])
    try:
        job = driver.call("hello", version(), socket.gethostname())
        driver.call("finish", *_attempt(job, driver))
    except (mailbox.Dismissed, Paused, _Pruned):
        pass
    if torch.cuda.is_initialized():  # this worker is reused, and its GPU may be shared
        gc.collect()
        torch.cuda.empty_cache()
    tune.report({"done": True})


def _attempt(job: Job, driver: _Driver) -> tuple[str, Any, str]:
    """How it ended; the test scores or the reason; a traceback for the log."""
    try:
        return "complete", _train(job, driver), ""
    except (mailbox.Dismissed, Paused, _Pruned):
        raise
    except Diverged as error:
        return "diverged", str(error), ""
    except (Exception, SystemExit) as error:
        if _is_out_of_memory(error):
            return "out of memory", f"out of memory ({describe(error)})", traceback.format_exc()
        return "error", describe(error), traceback.format_exc()


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    words = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return any(word in str(error) for word in words) or bool(error.__cause__ and _is_out_of_memory(error.__cause__))


def _train(job: Job, driver: _Driver) -> list[dict[str, Any]]:
    if job.home:
        os.environ["HOME"] = job.home
    on_gpu = job.gpus > 0 and torch.cuda.is_available()
    if job.gpus > 0 and not on_gpu:
        driver.note(
            f"Ray offers a GPU on {socket.gethostname()}, but torch {torch.__version__} sees none: using the CPU"
        )
    threads = 1 if cost.is_small(job.recipe) else max(int(job.cpus), 1)
    runtime = choose_runtime(job.recipe, "cuda" if on_gpu else "cpu", threads)
    run = CurriculumRun(job.recipe, runtime, driver, driver, job.owner, job.share)
    run.run(need_model=bool(job.test_lambdas))
    tests = []
    with runtime.active():
        for lam in job.test_lambdas:
            scores = Evaluator(job.recipe, run.model.eval(), runtime.device).test(lam)
            boxes = {
                f"{name}_quantiles": getattr(scores, name).quantile(torch.tensor(_BOX, dtype=torch.float64)).tolist()
                for name in ("accuracy", "error")
            }
            tests.append({"lambda": lam} | scores.summary() | boxes)
    return tests
