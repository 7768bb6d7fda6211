"""MLflow's UI on a runs folder, and links into it."""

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
from sortsweep.tracking.view import PAGES, heatmap_path, page_key
from sortsweep.utils.folders import RunsFolder
from sortsweep.utils.process import QUIET_MLFLOW

HOST = "127.0.0.1"
_START_SECONDS = 180
# Starts the server, and ends its process group when our end of the pipe closes: after kill -9 too.
_GUARD = """
import os, signal, subprocess, sys, threading
def end(): os.killpg(0, signal.SIGKILL)
threading.Thread(target=lambda: (sys.stdin.read(), end()), daemon=True).start()
subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL)
end()
"""


def free_port(wanted: int) -> int:
    """`wanted`, or the next free one."""
    for port in [*range(wanted, min(wanted + 20, 65536)), 0]:
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            return int(probe.getsockname()[1])
    raise SortsweepError(f"no port is free on {HOST}")


@contextmanager
def serve(arguments: list[str], port: int, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """`mlflow server` on loopback, answering by the time this is entered."""
    # One worker and no job runner: 2 processes rather than 16.
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        *arguments,
        "--host",
        HOST,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    environment = QUIET_MLFLOW | os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with log.open("wb") as output:
        server = subprocess.Popen(
            [sys.executable, "-c", _GUARD, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=environment,
            start_new_session=True,
        )
    with server:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SortsweepError(f"MLflow's server did not start. Its log is {log}")
                time.sleep(0.2)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def serve_runs(runs: RunsFolder, port: int) -> AbstractContextManager[subprocess.Popen[bytes]]:
    arguments = [
        "--backend-store-uri",
        open_database(runs),
        "--default-artifact-root",
        runs.artifacts.as_uri(),
    ]
    return serve([*arguments, "--no-serve-artifacts"], port, runs.root / "ui.log")


def _answers(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def links(base: str, experiment: str, group: str, parent: str | None, best: tuple[str, int] | None) -> dict[str, str]:
    """`best` is the best trial's run and its last window."""
    home, kind = f"{base.rstrip('/')}/#/experiments/{experiment}/runs", "workflowType=machine_learning"
    found = {name: f"{home}?viewStateShareKey={page_key(group, name)}&{kind}" for name in PAGES}
    found["charts"] += "&compareRunsMode=CHART"
    if parent:
        found["answer"] = f"{home}/{parent}?{kind}"
    if best:
        found["heatmaps"] = f"{home}/{best[0]}/artifacts/{heatmap_path(best[1])}?{kind}"
        found["slider"] = f"{home}/{best[0]}/model-metrics?{kind}"
    return found
