"""Sweeps that log to real MLflow tracking servers, on loopback."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from browsing import browser, check_links
from driving import RATES, cli, space_file, states, wait_until

import sortsweep
from benchmarks import audit
from sortsweep.tracking import ui

pytestmark = pytest.mark.slow


def test_a_tracking_server_that_is_down_at_first_catches_up(runs, tmp_path):
    port = ui.free_port(5400)
    uri = f"http://127.0.0.1:{port}"
    path = space_file(tmp_path / "far.yaml", RATES)
    out, err = cli("tune", path, "--trials", 2, "--tracking-uri", uri, "--runs", runs, "--json")
    assert states(json.loads(out)) == ["complete"] * 2
    assert f"Cannot log to MLflow at {uri}" in err

    server = tmp_path / "server"
    server.mkdir()
    with ui.serve(["--backend-store-uri", f"sqlite:///{server}/db"], port, server / "log"):
        remote = {"MLFLOW_TRACKING_URI": uri}
        cli("tune", path, "--trials", 3, "--runs", runs, env=remote)
        audit.check_mlflow(runs, "far", uri)
        assert json.loads(cli("report", "far", "--runs", runs, "--json")[0])["attached"]
        assert json.loads(cli("ui", "--runs", runs, "--json")[0])["links"]["trials"].startswith(uri)
        trained = json.loads(cli("train", runs / "sweeps/far/best.yaml", "--runs", runs, "--json", env=remote)[0])
        assert trained["mlflow_model_uri"].startswith("models:/")
    assert not any(runs.rglob("window_01.png"))


@pytest.fixture
def postgres():
    """Start a PostgreSQL server for this test, and yield its URI."""
    pytest.importorskip("psycopg")
    debian_initdb = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    initdb = shutil.which("initdb") or debian_initdb
    if not initdb:
        pytest.skip("needs PostgreSQL")
    programs = Path(initdb).resolve().parent
    port = str(ui.free_port(5700))
    with tempfile.TemporaryDirectory() as folder:
        as_user = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            as_user["user"] = "nobody"
            shutil.chown(folder, "nobody")
        subprocess.run([initdb, "-D", "data", "-U", "me", "-E", "UTF8", "-A", "trust", "-N"], check=True, **as_user)
        address = ["-h", "127.0.0.1", "-p", port]
        with subprocess.Popen([programs / "postgres", "-D", "data", "-F", "-k", "", *address], **as_user) as server:
            try:
                wait_until(lambda: subprocess.run([programs / "pg_isready", "-q", *address]).returncode == 0, 60)
                yield f"postgresql+psycopg://me@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)


def test_a_server_on_postgresql(postgres, runs, tmp_path):
    import mlflow

    port = ui.free_port(5450)
    path = space_file(tmp_path / "far.yaml", RATES | {"curriculum.iterations": 10})
    uri = f"http://me:hunter2@127.0.0.1:{port}"
    with ui.serve(["--backend-store-uri", postgres], port, tmp_path / "server.log"):
        out, err = cli("tune", path, "--trials", 4, "--tracking-uri", uri, "--runs", runs)
        assert not re.search("warning|hunter2", out + err)
        audit.check_mlflow(runs, "far", uri)
        with browser() as page:
            shown = json.loads(cli("ui", "--runs", runs, "--json")[0])
            check_links(page, shown, sortsweep.status("far", runs=runs))
        trained = sortsweep.train(runs / "sweeps/far/best.yaml", tracking_uri=uri, runs=runs)
        mlflow.set_tracking_uri(uri)
        assert mlflow.pyfunc.load_model(trained["mlflow_model_uri"]).predict([[1.0] * 3] * 4).shape == (4, 3)
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in written if b"hunter2" in path.read_bytes()] == []
