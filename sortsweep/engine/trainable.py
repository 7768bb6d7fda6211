"""What Tune runs: one full curriculum, with a report after each window."""

import gc
import os
import socket
import time
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import ray
import torch
from ray import tune
from ray.actor import ActorProxy

from sortsweep.config import file_refs
from sortsweep.config.schema import Recipe
from sortsweep.engine.job import Failure, JobConfig, SweepFailed, require_versions
from sortsweep.engine.probe import versions
from sortsweep.engine.store_actor import StoreActor
from sortsweep.errors import SortsweepError, describe, is_out_of_memory
from sortsweep.store.windows import Kind
from sortsweep.tasks.scoring import Evaluator, detailed_test
from sortsweep.training.curriculum import CurriculumRun, Observer, Paused
from sortsweep.training.runtime import Runtime, choose_runtime, threads_for
from sortsweep.training.window import Diverged
from sortsweep.utils import files

_POLL_SECONDS = 0.1
T = TypeVar("T")


def run_trial(job: JobConfig, store: ActorProxy[StoreActor]) -> None:
    try:
        with closing(_results(job, _Remote(store, job.number))) as results:
            for result in results:
                tune.report(result)  # in a pruned trial, this raises SystemExit
    finally:
        if torch.cuda.is_initialized():  # this worker is reused, and its GPU may be shared
            gc.collect()
            torch.cuda.empty_cache()


def _results(job: JobConfig, remote: "_Remote") -> Generator[dict[str, object], None, None]:
    try:
        require_versions(socket.gethostname(), versions(), job.versions, "the sweep")
        if job.home:
            os.environ["HOME"] = job.home
        recipe, runtime = job.recipe, _runtime(job)
        transfer_files(recipe, Path(tune.get_context().get_trial_dir()).parent / "files", remote.read)
        run = CurriculumRun(recipe, runtime, remote, remote, job.owner, job.share)
        for window in run.each_window(need_model=bool(job.test_lambdas)):
            result: dict[str, object] = {"window": window.number, "lambda": window.lam, "lr": window.lr}
            if job.test_lambdas and window.number == len(run.windows):
                evaluator = Evaluator(recipe, run.model.eval(), runtime.device)
                result["tests"] = [detailed_test(evaluator, lam) for lam in job.test_lambdas]
            yield {**result, "steps": window.steps, **window.metrics, "record": window}
    except Paused:
        pass
    except (Exception, SystemExit) as error:
        _wait(remote.store.fail.remote(job.number, failure := _failure(error)))
        raise SortsweepError(failure.reason) from error


def _failure(error: BaseException) -> Failure:
    if isinstance(error, SweepFailed | Diverged):
        return Failure("diverged" if isinstance(error, Diverged) else "sweep", str(error))
    if is_out_of_memory(error):
        return Failure("out of memory", f"out of memory ({describe(error)})")
    return Failure("error", describe(error))


def _runtime(job: JobConfig) -> Runtime:
    try:
        return choose_runtime(job.recipe, job.device, threads_for(job.recipe, job.cpus))
    except SortsweepError as error:
        if is_out_of_memory(error):
            raise
        raise SweepFailed(f"the worker on {socket.gethostname()} cannot use its GPU: {error}") from error


def _wait(call: "ray.ObjectRef[T]") -> T:
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        raise SweepFailed(describe(getattr(error, "cause", None) or error)) from None


class _Remote(Observer):
    """The store actor, as the store and the observer of one curriculum."""

    def __init__(self, store: ActorProxy[StoreActor], trial: int) -> None:
        self.store, self.trial = store, trial

    def begin(self, keys: list[str]) -> None:
        _wait(self.store.begin.remote(self.trial, keys, ray.get_runtime_context().current_actor))

    def get(self, key: str, kind: Kind) -> bytes | None:
        return _wait(self.store.get.remote(self.trial, key, kind))

    def put(self, key: str, kind: Kind, content: bytes) -> None:
        _wait(self.store.put.remote(self.trial, key, kind, content))

    def read(self, path: str, offset: int) -> bytes:
        return _wait(self.store.read.remote(self.trial, path, offset))

    def claim(self, key: str) -> None:
        while self.heartbeat(0):
            if _wait(self.store.claim.remote(self.trial, key)):
                return
            time.sleep(_POLL_SECONDS)
        raise Paused

    def heartbeat(self, steps: int) -> bool:
        return _wait(self.store.heartbeat.remote(self.trial, steps))

    def note(self, message: str) -> None:
        _wait(self.store.note.remote(self.trial, message))


# Bringing a recipe's files to a worker's node, once.


def transfer_files(recipe: Recipe, folder: Path, read: Callable[[str, int], bytes]) -> None:
    """Into `folder`, which the node's workers share. `read` gives a piece of the driver's file, from an offset."""
    for key, file in file_refs.referenced_files(recipe).items():
        if file_refs.find(file):
            continue
        copy = file_refs.transferred_copies[file.sha256] = folder / file.sha256
        with files.locked(copy.with_suffix(".lock")):
            if not copy.exists():
                with files.atomic_path(copy) as scratch, scratch.open("wb") as output:
                    while piece := read(file.path, output.tell()):
                        output.write(piece)
        if not file_refs.find(file):
            copy.unlink(missing_ok=True)
            raise SweepFailed(f"{key}: {file.path} has changed since the sweep began. Put it back")
