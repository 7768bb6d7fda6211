"""A Ray cluster of several nodes and a tracking server, both on loopback."""

import json
import secrets
import shutil

import pytest
from driving import RATES, cli, faulty, finish, space_file, start, states, wait_until
from support import ROOT

from benchmarks import audit
from sortsweep import internals
from sortsweep.engine import cluster
from sortsweep.host import environment
from sortsweep.tracking import ui

pytestmark = pytest.mark.slow


@pytest.fixture
def nodes():
    """A cluster without any node yet. Commands started meanwhile inherit its token and its private HOME."""
    with cluster.scratch_folder() as scratch:
        private = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(scratch)} | cluster.private_home(scratch)
        with environment(cluster.QUIET | cluster.LOOPBACK_ONLY | private), internals.ray_on_loopback():
            from ray.cluster_utils import Cluster

            made = Cluster()
            try:
                yield made
            finally:
                made.shutdown()


def add(nodes, name, env=None, **resources):
    with environment({"NODE_NAME": name, "RAY_worker_niceness": "0"} | (env or {})):
        return nodes.add_node(node_ip_address="127.0.0.1", include_dashboard=False, **{"num_cpus": 1} | resources)


def steps(folder):
    """(node, GPU) of each training step."""
    return [line.split(" ") for line in (folder / "steps").read_text().splitlines()]


def test_trials_run_on_both_nodes_and_one_is_lost(nodes, runs, tmp_path):
    add(nodes, "head")
    other = add(nodes, "other")
    (tmp_path / "steps").touch()
    path = space_file(tmp_path / "far.yaml", faulty(tmp_path, pause=0.15, point={"min": 0, "max": 3}))
    process = start("tune", path, "--address", nodes.address, "--runs", runs, "--json")
    wait_until(lambda: [node for node, _ in steps(tmp_path)].count("other") > 9 or process.poll() is not None)
    nodes.remove_node(other, allow_graceful=False)
    out, err = finish(process)
    assert states(json.loads(out)) == ["complete"] * 4
    assert "going on from what it saved" in err
    assert {node for node, _ in steps(tmp_path)} == {"head", "other"}
    audit.check_mlflow(runs, "far")
    audit.check_scores(runs, "far")


def test_a_worker_with_other_code_is_refused(nodes, runs, tmp_path):
    with (shutil.copytree(ROOT / "sortsweep", tmp_path / "old/sortsweep") / "models/heads.py").open("a") as file:
        file.write("TEMPERATURE = 1\n")
    add(nodes, "head", {"PYTHONPATH": str(tmp_path / "old")})
    path = space_file(tmp_path / "far.yaml", {})
    _, err = cli("tune", path, "--address", nodes.address, "--runs", runs, status=1, cwd=tmp_path)
    assert "Install the same one on every node" in err


def test_trials_are_packed_on_every_gpu_and_a_crowded_one_runs_alone(nodes, runs, tmp_path):
    """Ray hands out GPUs that it is only told of, so placement is real although the training is on the CPU."""
    add(nodes, "head", {"CUDA_VISIBLE_DEVICES": "90,91"}, num_cpus=4, num_gpus=2)
    arguments = ("--address", nodes.address, "--runs", runs, "--json")
    assert "Running 4 at a time, 0.5 GPU each" in cli("tune", space_file(tmp_path / "a.yaml", RATES), *arguments)[1]
    crowded = faulty(tmp_path, fault={"values": ["none", "crowded"]}, point={"values": [0, 1]}, pause=0.1)
    out, err = cli("tune", space_file(tmp_path / "b.yaml", crowded | {"sweep.resources.gpus": 0.5}), *arguments)
    assert states(json.loads(out)) == ["complete"] * 4
    assert err.count("will run again alone") == 2
    assert {gpu for _, gpu in steps(tmp_path)} == {"90", "91"}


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


def test_an_address_where_nothing_listens(tmp_path):
    path, address = space_file(tmp_path / "far.yaml", {}), f"127.0.0.1:{ui.free_port(5500)}"
    assert "no Ray cluster answers" in cli("tune", path, "--address", address, status=1, cwd=tmp_path)[1]
