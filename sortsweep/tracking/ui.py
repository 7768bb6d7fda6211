"""Serving MLflow's UI on a runs folder, and links to its pages."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from sortsweep.errors import SortsweepError
from sortsweep.tracking.database import open_database
from sortsweep.tracking.pages import PAGES, page_key
from sortsweep.tracking.view import OVERVIEW_FILE, SUMMARY_FILE, WORKFLOW
from sortsweep.utils.folders import RunsFolder
from sortsweep.utils.process import QUIET_MLFLOW

HOST = "127.0.0.1"
_START_SECONDS = 180
_PORTS_TO_TRY = 20

# This script runs the server, and kills their process group when its standard input closes. The other end of that
# pipe is in this process, so the server ends whenever this process does, even after kill -9.
_GUARD_SCRIPT = """
import os, signal, subprocess, sys, threading

def kill_group():
    os.killpg(0, signal.SIGKILL)

def watch_parent():
    sys.stdin.read()
    kill_group()

threading.Thread(target=watch_parent, daemon=True).start()
subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL)
kill_group()
"""


def free_port(wanted: int) -> int:
    """The port `wanted` if it is free, else one of the next few, else any that the system chooses."""
    nearby = range(wanted, min(wanted + _PORTS_TO_TRY, 65536))
    for port in [*nearby, 0]:
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            return int(probe.getsockname()[1])
    raise SortsweepError(f"no port is free on {HOST}")


def serve_runs(runs: RunsFolder, port: int) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """Serve the runs folder's own database."""
    arguments = ["--backend-store-uri", open_database(runs)]
    arguments += ["--default-artifact-root", runs.artifacts.as_uri(), "--no-serve-artifacts"]
    return serve(arguments, port, runs.root / "ui.log")


@contextmanager
def serve(arguments: list[str], port: int, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run `mlflow server` on loopback during the block. The server answers by the time the block is entered."""
    # One worker and no job runner make 2 processes and 0.4 GB. The defaults make 16 processes and 2.4 GB.
    command = [sys.executable, "-m", "mlflow", "server", *arguments]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    environment = QUIET_MLFLOW | os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with log.open("wb") as output:
        server = subprocess.Popen(
            [sys.executable, "-c", _GUARD_SCRIPT, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=environment,
            start_new_session=True,
        )
    with server:
        try:
            _wait_until_healthy(server, port, log)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def _wait_until_healthy(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _is_healthy(port):
        if server.poll() is not None or time.monotonic() > deadline:
            raise SortsweepError(f"MLflow's server did not start. Its log is {log}")
        time.sleep(0.2)


def _is_healthy(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def links(base: str, experiment: str, group: str, parent: str | None, best: str | None) -> dict[str, str]:
    """Links to a sweep's pages in the UI at `base`, keyed by the names that `sortsweep ui` prints.

    `parent` is the id of the parent run. `best` is the id of the best trial's run, if that has pictures.
    """
    runs_url = f"{base.rstrip('/')}/#/experiments/{experiment}/runs"
    urls = {page: f"{runs_url}?viewStateShareKey={page_key(group, page)}&{WORKFLOW}" for page in PAGES}
    for page in ("live", "charts"):
        urls[page] += "&compareRunsMode=CHART"
    if parent:
        urls["answer"] = f"{runs_url}/{parent}/artifacts/{SUMMARY_FILE}?{WORKFLOW}"
    if best:
        urls["heatmaps"] = f"{runs_url}/{best}/artifacts/{OVERVIEW_FILE}?{WORKFLOW}"
        urls["slider"] = f"{runs_url}/{best}/model-metrics?{WORKFLOW}"
    return urls
