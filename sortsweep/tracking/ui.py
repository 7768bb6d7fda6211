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
from urllib.parse import quote, urlencode

from sortsweep.errors import SortsweepError
from sortsweep.folders import RunsFolder
from sortsweep.host import QUIET_MLFLOW
from sortsweep.tracking.database import open_database
from sortsweep.tracking.view import GROUP_TAG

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


def links(base: str, experiment: str, group: str, objective: str, best_run: str | None) -> dict[str, str]:
    metric = objective if objective in ("error", "precision_limit") else "accuracy"
    columns = [f"metrics.`{name}`" for name in dict.fromkeys([f"target/{metric}", "target/accuracy", "cost/flops"])]
    query = {
        "workflowType": "machine_learning",
        "searchFilter": f"tags.`{GROUP_TAG}` = '{group}'",
        "orderByKey": columns[0],
        "orderByAsc": str(metric != "accuracy").lower(),
        "selectedColumns": ",".join(columns),
    }
    home = f"{base.rstrip('/')}/#/experiments/{experiment}/runs"
    ranked = f"{home}?{urlencode(query, quote_via=quote)}"
    found = {"trials": ranked, "charts": f"{ranked}&compareRunsMode=CHART"}
    return found | ({"heatmaps": f"{home}/{best_run}/model-metrics?workflowType=machine_learning"} if best_run else {})
