"""Real tracking servers, on loopback."""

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


def test_a_tracking_server_that_is_down_at_first(runs, tmp_path):
    port, server = ui.free_port(5400), tmp_path / "server"
    uri, path = f"http://127.0.0.1:{port}", space_file(tmp_path / "far.yaml", RATES)
    out, err = cli("tune", path, "--trials", 2, "--tracking-uri", uri, "--runs", runs, "--json")
    assert states(json.loads(out)) == ["complete"] * 2
    assert f"Cannot log to MLflow at {uri}" in err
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
    """The URI of a server of our own."""
    pytest.importorskip("psycopg")
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not (initdb := next(filter(None, found), None)):
        pytest.skip("needs PostgreSQL")
    programs, port = Path(initdb).resolve().parent, str(ui.free_port(5700))
    with tempfile.TemporaryDirectory() as folder:
        as_user = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})  # it refuses to run as root
        if "user" in as_user:
            shutil.chown(folder, "nobody")
        subprocess.run([initdb, "-D", "data", "-U", "me", "-E", "UTF8", "-A", "trust", "-N"], check=True, **as_user)
        place = ["-h", "127.0.0.1", "-p", port]
        with subprocess.Popen([programs / "postgres", "-D", "data", "-F", "-k", "", *place], **as_user) as server:
            try:
                wait_until(lambda: subprocess.run([programs / "pg_isready", "-q", *place]).returncode == 0, 60)
                yield f"postgresql+psycopg://me@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)


def test_a_server_on_postgresql(postgres, runs, tmp_path):
    import mlflow

    port, path = ui.free_port(5450), space_file(tmp_path / "far.yaml", RATES | {"curriculum.iterations": 10})
    uri = f"http://me:hunter2@127.0.0.1:{port}"
    with ui.serve(["--backend-store-uri", postgres], port, tmp_path / "server.log"):
        told = cli("tune", path, "--trials", 4, "--tracking-uri", uri, "--runs", runs)
        assert not re.search("warning|hunter2", "".join(told))
        audit.check_mlflow(runs, "far", uri)
        with browser() as page:
            shown = json.loads(cli("ui", "--runs", runs, "--json")[0])
            check_links(page, shown, sortsweep.status("far", runs=runs))
        trained = sortsweep.train(runs / "sweeps/far/best.yaml", tracking_uri=uri, runs=runs)
        mlflow.set_tracking_uri(uri)
        assert mlflow.pyfunc.load_model(trained["mlflow_model_uri"]).predict([[1.0] * 3] * 4).shape == (4, 3)
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in written if b"hunter2" in path.read_bytes()] == []
