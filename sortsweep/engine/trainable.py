"""The worker's side of a job: run its recipe's loop, and report to Tune after each window.

Tune calls `run_job` through `train_job` in `engine/worker_entry.py`.

The worker talks to the driver in two ways. Each window's result goes through `tune.report`. Everything else goes
through the store actor: stored windows, the files that the recipe names, heartbeats, warnings, what the job prints,
and the cause of a failure.
"""

import gc
import os
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

import ray
from ray import tune
from ray.actor import ActorProxy

from sortsweep.config import file_refs
from sortsweep.config.schema import Recipe
from sortsweep.engine import probe
from sortsweep.engine.job import Failure, JobConfig, SweepFailed, require_versions
from sortsweep.engine.job_output import JobOutput, capture_output
from sortsweep.engine.store_actor import StoreActor
from sortsweep.engine.window_report import window_report
from sortsweep.errors import SortsweepError, describe, is_out_of_memory
from sortsweep.loop import Assignment, Diverged, Killed, Loop, Misused, Observer, Paused
from sortsweep.results import TestScores
from sortsweep.store.windows import Kind, WindowResult
from sortsweep.utils import files

_CLAIM_RETRY_SECONDS = 0.1
T = TypeVar("T")


def run_job(job: JobConfig, store: ActorProxy[StoreActor]) -> None:
    """Train `job` until it is complete, fails or is stopped."""
    client = _StoreClient(store, job.number)
    try:
        with capture_output(job.name, client.log) as client.output:
            _train(job, client)
    finally:
        # Tune reuses this process for later jobs, and other workers may share its GPU.
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()


def _train(job: JobConfig, client: "_StoreClient") -> None:
    """Run the job's loop. A failure is sent to the store actor."""
    try:
        file_refs.worker_folder = Path(tune.get_context().get_trial_dir()).parent / "files"
        client.watch(file_refs.worker_folder)
        _prepare_loop(job, client, file_refs.worker_folder).run()
    except Paused:
        pass  # The launch is stopping, and the job has saved its state.
    except Killed:
        raise  # With no failure on record, the driver takes the worker to be lost.
    except (Exception, SystemExit) as error:  # A user's code may call `sys.exit`.
        if client.is_stopped:
            raise SystemExit from None
        failure = _classify(error)
        client.fail(failure)
        # Tune replaces a worker that raises. That is wanted after an error, which may have left CUDA unusable.
        if failure.kind != "diverged":
            raise SortsweepError(failure.reason) from error


def _prepare_loop(job: JobConfig, client: "_StoreClient", worker_folder: Path) -> Loop:
    # This node may have joined the cluster after the others were probed.
    require_versions(socket.gethostname(), probe.versions(), job.versions, required_by="the sweep")
    if job.home:
        os.environ["HOME"] = job.home
    if job.working_directory.is_dir():
        os.chdir(job.working_directory)
    preset = job.recipe.preset
    # A node that shares no disk with the driver keeps the folder among its temporary files.
    is_shared = job.folder.parent.parent.is_dir()
    assignment = Assignment(
        job.device,
        preset.threads(job.cpus),
        job.owner,
        job.salt,
        folder=job.folder
        if is_shared
        else Path(tempfile.gettempdir(), f"sortsweep_jobs_{os.getuid()}", job.folder.name),
        test_dials=job.test_dials,
        needed_scores=job.needed_scores,
    )
    try:
        preset.loop_class().runtime_of(job.recipe, assignment.device, assignment.threads)
    except SortsweepError as error:
        if is_out_of_memory(error):  # The GPU works, and other jobs may have filled it.
            raise
        raise SweepFailed(f"the worker on {socket.gethostname()} cannot use its GPU: {error}") from error

    worker_folder.mkdir(exist_ok=True)
    _fetch_files(job.recipe, worker_folder, client)
    return preset.loop_class()(job.recipe, assignment, store=client, observer=client)


def _fetch_files(recipe: Recipe, folder: Path, client: "_StoreClient") -> None:
    """Copy the recipe's files that this node lacks from the driver's node into `folder`.

    The workers of a node share `folder`, so each file is copied to a node only once.
    """
    for key, file in file_refs.referenced_files(recipe).items():
        if file_refs.find(file):
            continue
        local_copy = folder / file.sha256
        file_refs.transferred_copies[file.sha256] = local_copy
        with client.lock(local_copy.with_suffix(".lock")):
            if not local_copy.exists():
                client.download(file.path, local_copy)
        if not file_refs.find(file):  # The copy does not have the checksum that the recipe holds.
            local_copy.unlink(missing_ok=True)
            fix = "Restore the original file"
            if recipe.preset.is_own_loop:
                fix += ". If the loop itself writes it, write to `run.folder` instead, and start a new sweep"
            raise SweepFailed(f"{key}: {file.path} has changed since the sweep began. {fix}")


def _classify(error: BaseException) -> Failure:
    if isinstance(error, Diverged):
        return Failure("diverged", str(error))
    if isinstance(error, Misused):
        return Failure("misuse", str(error))
    if isinstance(error, SweepFailed):
        return Failure("sweep", str(error))
    if is_out_of_memory(error):
        return Failure("out of memory", f"out of memory ({describe(error)})")
    return Failure("error", describe(error))


class _StoreClient(Observer):
    """One job's connection to the store actor. The loop uses it as both its store and its observer."""

    def __init__(self, actor: ActorProxy[StoreActor], job_number: int) -> None:
        self._actor = actor
        self._job_number = job_number
        self.output: JobOutput
        self.is_stopped = False
        """Whether the scheduler has stopped this Tune trial."""

    def report(self, window: WindowResult, tests: Sequence[TestScores] = ()) -> None:
        self.output.flush()  # After this report, Tune may end the worker.
        try:
            tune.report(window_report(window, tests))
        except SystemExit:
            self.is_stopped = True
            raise

    def get(self, key: str, kind: Kind) -> bytes | None:
        return _result_of(self._actor.get.remote(self._job_number, key, kind))

    def put(self, key: str, kind: Kind, content: bytes) -> None:
        _result_of(self._actor.put.remote(self._job_number, key, kind, content))

    def watch(self, worker_folder: Path) -> None:
        node_id = ray.get_runtime_context().get_node_id()
        _result_of(self._actor.watch.remote(self._job_number, node_id, worker_folder))

    def begin(self, keys: list[str]) -> None:
        _result_of(self._actor.begin.remote(self._job_number, keys))

    def activity(self, text: str) -> None:
        _result_of(self._actor.activity.remote(self._job_number, text))

    def claim(self, key: str) -> None:
        # The heartbeats keep the watchdog from killing a worker that waits, and let it notice a request to stop.
        while self.heartbeat(steps=0):
            if _result_of(self._actor.claim.remote(self._job_number, key)):
                return
            time.sleep(_CLAIM_RETRY_SECONDS)
        raise Paused

    def lock(self, path: Path) -> IO[bytes]:
        """Wait for a file lock on this node, with heartbeats as in `claim`. Closing the result releases the lock."""
        while self.heartbeat(steps=0):
            lock = files.try_lock(path)
            if lock is not None:
                return lock
            time.sleep(_CLAIM_RETRY_SECONDS)
        raise Paused

    def heartbeat(self, steps: int) -> bool:
        return _result_of(self._actor.heartbeat.remote(self._job_number, steps))

    def note(self, message: str) -> None:
        _result_of(self._actor.warn.remote(self._job_number, message))

    def log(self, text: str) -> None:
        with suppress(SweepFailed):  # The launch may have ended, and a lost line must not hide why the job did.
            _result_of(self._actor.log.remote(text))

    def fail(self, failure: Failure) -> None:
        _result_of(self._actor.fail.remote(self._job_number, failure))

    def download(self, path: str, destination: Path) -> None:
        """Copy the file at `path` on the driver's node to `destination` on this one."""
        with files.atomic_path(destination) as temporary_path, temporary_path.open("wb") as output:
            while True:
                chunk = _result_of(self._actor.read_chunk.remote(self._job_number, path, output.tell()))
                if not chunk:
                    break
                output.write(chunk)


def _result_of(call: "ray.ObjectRef[T]") -> T:
    """Wait for a call to the store actor. An error there, such as a full disk, is not the job's fault."""
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        raise SweepFailed(describe(cause)) from None
