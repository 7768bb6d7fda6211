"""Sweeps on Ray clusters of several nodes, all on loopback, and on machines with limited cores."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import own_loops
import pytest
from driving import RATES, cli, faulty, finish, project, space_file, start, states, wait_until
from support import ROOT

import sortsweep
from benchmarks import audit
from benchmarks.common import command
from sortsweep.engine import cluster
from sortsweep.engine.placement import place
from sortsweep.tracking import ui
from sortsweep.utils import private_apis
from sortsweep.utils.guard import process_guard
from sortsweep.utils.process import temporary_environment

pytestmark = pytest.mark.slow


@pytest.fixture
def nodes():
    """Yield a cluster that has no nodes yet. Commands started meanwhile inherit its token and its private HOME."""
    with cluster.scratch_folder() as scratch:
        private = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(scratch)} | cluster.private_home(scratch)
        with temporary_environment(cluster.QUIET | cluster.LOOPBACK_ONLY | private), private_apis.ray_on_loopback():
            from ray.cluster_utils import Cluster

            empty_cluster = Cluster()
            try:
                yield empty_cluster
            finally:
                empty_cluster.shutdown()


def add_node(nodes, name, env=None, **resources):
    """Add a node, with one CPU by default. The model of `faulty.py` logs its `name` at each step."""
    with temporary_environment({"NODE_NAME": name, "RAY_worker_niceness": "0"} | (env or {})):
        return nodes.add_node(node_ip_address="127.0.0.1", include_dashboard=False, **{"num_cpus": 1} | resources)


def steps(folder):
    """Return the node's name and the visible GPU for each training step that was logged."""
    return [line.split(" ") for line in (folder / "steps").read_text().splitlines()]


def test_trials_run_on_both_nodes_and_one_is_lost(nodes, runs, tmp_path):
    add_node(nodes, "head")
    other = add_node(nodes, "other")
    (tmp_path / "steps").touch()
    path = space_file(tmp_path / "far.yaml", faulty(tmp_path, pause=0.15, point={"min": 0, "max": 3}))
    process = start("tune", path, "--address", nodes.address, "--runs", runs, "--json")
    wait_until(lambda: [node for node, _ in steps(tmp_path)].count("other") > 9 or process.poll() is not None)
    nodes.remove_node(other, allow_graceful=False)
    out, err = finish(process)
    assert states(json.loads(out)) == ["complete"] * 4
    assert "It resumes from what it saved" in err
    assert {node for node, _ in steps(tmp_path)} == {"head", "other"}
    audit.check_mlflow(runs, "far")
    audit.check_scores(runs, "far")


def test_a_worker_with_other_code_is_refused(nodes, runs, tmp_path):
    other_package = shutil.copytree(ROOT / "sortsweep", tmp_path / "old/sortsweep")
    with (other_package / "store/version.py").open("a") as file:
        file.write("TRAINING_VERSION += 1\n")
    add_node(nodes, "head", {"PYTHONPATH": str(tmp_path / "old")})
    path = space_file(tmp_path / "far.yaml", {})
    _, err = cli("tune", path, "--address", nodes.address, "--runs", runs, status=1, cwd=tmp_path)
    assert "Install the same one on every node" in err


def test_trials_are_packed_on_every_gpu_and_a_crowded_one_runs_alone(nodes, runs, tmp_path):
    """Ray hands out GPUs that it is only told of, so placement is real although the training is on the CPU."""
    add_node(nodes, "head", {"CUDA_VISIBLE_DEVICES": "90,91"}, num_cpus=4, num_gpus=2)
    arguments = ("--address", nodes.address, "--runs", runs, "--json")
    _, err = cli("tune", space_file(tmp_path / "a.yaml", {}), *arguments)
    assert "Running 1 at a time, on the CPU" in err
    assert "has no CUDA device there" in err

    crowded = faulty(tmp_path, fault={"values": ["none", "crowded"]}, point={"values": [0, 1]}, pause=0.1)
    path = space_file(tmp_path / "b.yaml", crowded | {"sweep.resources": {"cpus": 0.25, "gpus": 0.5}})
    out, err = cli("tune", path, *arguments)
    assert "Running 4 at a time, 0.5 GPU each, on the CPU" in err
    assert states(json.loads(out)) == ["complete"] * 4
    assert err.count("will run again alone") == 2
    assert {gpu for _, gpu in steps(tmp_path)} == {"90", "91"}


def test_a_users_model_shares_a_gpu_once_its_first_trial_shows_it_to_be_small(nodes, runs, tmp_path, monkeypatch):
    from ray import tune

    def place_as_if_usable(resources, offers, machines, small):
        gpu = {"name": "a GPU", "memory": 2**34, "mps": False, "exclusive": False}
        with_gpus = {node: machine | {"gpus": [gpu], "cores": 2} for node, machine in machines.items()}
        return replace(place(resources, offers, with_gpus, small), device="cpu")

    class Shares(tune.Callback):
        def on_trial_start(self, iteration, trials, trial, **info):
            shares.append(trial.config["job"].gpus)

    shares = []
    monkeypatch.setattr("sortsweep.runner.session.place", place_as_if_usable)
    add_node(nodes, "head", {"CUDA_VISIBLE_DEVICES": "90"}, num_cpus=2, num_gpus=1)
    path = space_file(tmp_path / "a.yaml", faulty(tmp_path, fault="meet", point={"values": [0, 1, 2]}))
    (tmp_path / "met").write_text("x")  # The first trial passes alone. The other two must run at once.
    status = sortsweep.tune(path, address=nodes.address, runs=runs, callbacks=[Shares()])
    assert states(status) == ["complete"] * 3
    assert shares == [1, 0.5, 0.5]


def test_a_head_without_a_gpu_leaves_the_trials_to_workers_of_one_torch(nodes, runs, tmp_path):
    (tmp_path / "old/torch-2.0.0.dist-info").mkdir(parents=True)
    (tmp_path / "old/torch-2.0.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.0.0\n")
    add_node(nodes, "head", {"PYTHONPATH": str(tmp_path / "old")})
    add_node(nodes, "worker", {"CUDA_VISIBLE_DEVICES": "90"}, num_gpus=1)
    path = space_file(tmp_path / "far.yaml", faulty(tmp_path))
    joined = {"RAY_ADDRESS": nodes.address}
    _, err = cli("tune", path, "--runs", runs, env=joined, status=1)
    assert "2.0.0" in err
    assert "Install the same one on every node" in err

    secret = ("--tracking-uri", f"http://me:hunter2@127.0.0.1:{ui.free_port(5600)}")
    out, err = cli("tune", path, "--set", "sweep.resources.gpus=1", *secret, "--runs", runs, env=joined)
    assert {tuple(step) for step in steps(tmp_path)} == {("worker", "90")}
    assert "Cannot log to MLflow" in err
    assert "hunter2" not in out + err
    ray_folder = Path(os.environ["RAY_TMPDIR"])
    written = [path for path in [*runs.rglob("*"), *ray_folder.rglob("*")] if path.is_file()]
    assert [path for path in written if b"hunter2" in path.read_bytes()] == []


def ray_command(*arguments):
    return [sys.executable, "-m", "ray.scripts.scripts", *map(str, arguments)]


@contextmanager
def head(tmp_path, *options, port, env=None):
    """Start a head with `ray start`, and yield its address. This needs the environment of the `nodes` fixture."""
    fixed = ["--head", "--block", "--node-ip-address", "127.0.0.1", "--port", port, "--disable-usage-stats"]
    with process_guard() as mark, (tmp_path / "head.log").open("w") as log:
        variables = os.environ | mark | {"RAY_worker_niceness": "0"} | (env or {})
        subprocess.Popen(ray_command("start", *fixed, *options), env=variables, stdout=log, stderr=log)
        wait_until(lambda: "Ray runtime started" in (tmp_path / "head.log").read_text())
        yield f"127.0.0.1:{port}"


def fake_autoscaler_config(port):
    """Return the config for Ray's fake autoscaler: a head without CPUs, and up to two workers with one each."""
    return {
        "cluster_name": "fake",
        "provider": {
            "type": "fake_multinode",
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "min_workers": 0, "max_workers": 0},
            "worker": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "max_workers": 2,
        "idle_timeout_minutes": 5,
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
    }


def test_an_autoscaling_cluster_grows_from_no_workers(nodes, runs, tmp_path):
    """Ray's `AutoscalingCluster` would stop every Ray on this machine, so its head is started here."""
    port = ui.free_port(6400)
    head_id = "f" * 51 + "0" * 5  # The fake provider expects the head to have this id.
    (tmp_path / "cluster.json").write_text(json.dumps(fake_autoscaler_config(port)))
    fake = {"RAY_FAKE_CLUSTER": "1", "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id, "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    options = ("--num-cpus", 0, "--include-dashboard", "false", "--autoscaling-config", tmp_path / "cluster.json")
    path = space_file(tmp_path / "far.yaml", faulty(tmp_path, fault="held", point={"min": 0, "max": 1}))
    (tmp_path / "steps").touch()
    with head(tmp_path, *options, port=port, env=fake) as address:
        process = start("tune", path, "--address", address, "--runs", runs, "--json")
        # Each job is held after ten logged steps, so twenty show that both run at once.
        wait_until(lambda: len(steps(tmp_path)) == 2 * 10 or process.poll() is not None)
        (tmp_path / "fixed").touch()
        out, err = finish(process)
    assert states(json.loads(out)) == ["complete"] * 2
    assert "whether an autoscaler adds one" in err


def test_the_autoscaler_is_asked_for_the_share_of_a_gpu_that_jobs_now_get(nodes):
    from ray.autoscaler.v2.sdk import get_cluster_status

    from sortsweep.engine.autoscaling import NodeRequest

    def demand():
        tasks = get_cluster_status(nodes.address).resource_demands.ray_task_actor_demand
        return [(waiting.count, waiting.bundle["GPU"]) for task in tasks for waiting in task.bundles_by_count]

    add_node(nodes, "head")
    with cluster.connect(nodes.address):
        request = NodeRequest()
        request.ask_for(3, cpus=1, gpus=1)
        wait_until(lambda: demand() == [(3, 1)], seconds=30)
        request.ask_for(3, cpus=1, gpus=0.25)
        wait_until(lambda: demand() == [(3, 0.25)], seconds=30)
        request.withdraw()
        wait_until(lambda: demand() == [], seconds=30)


def test_a_sweep_runs_under_ray_job_submit(nodes, runs, tmp_path):
    pytest.importorskip("aiohttp_cors", reason="needs ray[default]")
    (tmp_path / "job").mkdir()
    space_file(tmp_path / "job/far.yaml", {})
    port = ui.free_port(8300)
    with head(tmp_path, "--dashboard-port", port, port=ui.free_port(6500)):
        submit = ray_command(
            "job", "submit", "--address", f"http://127.0.0.1:{port}", "--working-dir", tmp_path / "job"
        )
        outputs = [
            subprocess.run([*submit, "--", *command("tune", "far.yaml", *where)], capture_output=True, text=True).stdout
            for where in ([], ["--runs", runs])
        ]
    assert "Pass --runs with a permanent folder" in outputs[0]
    assert "Joining Ray at 127.0.0.1" in outputs[1]
    assert "1 complete" in outputs[1]


def test_a_private_cluster_keeps_to_the_cpu_affinity(runs, tmp_path):
    if not shutil.which("taskset"):
        pytest.skip("needs taskset")
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    _, err = cli("tune", space_file(tmp_path / "a.yaml", RATES), "--trials", 2, "--runs", runs, prefix=one_core)
    assert "Running 1 at a time, on the CPU" in err


def test_a_cgroups_quota_limits_the_usable_cores():
    """The quota is a file that only this command sees."""
    script = 'mount -t tmpfs none /sys/fs/cgroup && echo "100000 100000" > /sys/fs/cgroup/cpu.max && exec "$@"'
    limited = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*limited, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    code = "from sortsweep.engine.probe import usable_cores; print(usable_cores())"
    assert subprocess.check_output([*limited, sys.executable, "-c", code], text=True) == "1\n"


def test_doctor_passes_on_this_machine(tmp_path):
    result = json.loads(cli("doctor", "--json", cwd=tmp_path)[0])
    passed = [check["name"] for check in result["checks"] if check["ok"]]
    assert passed == ["ray", "learning", "replay", "resume", "precision", "agreement"]
    placements = [(placement["device"], placement["slots"]) for placement in result["placements"]]
    assert placements == [("cpu", result["machines"][0]["cores"])] * 2
    assert 0 < result["steps"][0]["eager_seconds"] < result["steps"][1]["eager_seconds"]
    assert "sees 0 GPUs" in cli("doctor", "--device", "cuda", status=2)[1]
    assert list(tmp_path.iterdir()) == []


def test_an_address_where_nothing_listens_is_refused(tmp_path):
    path = space_file(tmp_path / "far.yaml", {})
    address = f"127.0.0.1:{ui.free_port(5500)}"
    assert "no Ray cluster answers" in cli("tune", path, "--address", address, status=1, cwd=tmp_path)[1]


@contextmanager
def node_that_cannot_see(folder, nodes, gpus=()):
    """Add a node with two CPUs, which has an empty file system in place of `folder`."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]
    # `ray start` cannot join a cluster that keeps to loopback, so this script starts the node.
    code = f"""
import signal
from ray._private import node, parameter
place = dict(gcs_address={nodes.address!r}, node_ip_address="127.0.0.1", min_worker_port=0, max_worker_port=0)
node.Node(parameter.RayParams(**place, num_cpus=2, num_gpus={len(gpus)}, dashboard_agent_listen_port=0), head=False)
signal.pause()
"""
    variables = {"RAY_worker_niceness": "0", "CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus)), "TMPDIR": str(folder)}
    with process_guard() as mark:
        subprocess.Popen([*hide, sys.executable, "-c", code], env=os.environ | mark | variables)
        yield


def test_data_and_code_reach_a_node_that_cannot_see_them(nodes, runs, tmp_path):
    user_folder = tmp_path / "user_folder"
    sequences = np.random.default_rng(0).normal(size=(400_000, 4, 3)).astype("f4")
    overrides = project(user_folder) | RATES | {"task.data": user_folder / "d.npz"}
    np.savez(user_folder / "d.npz", sequences=sequences, scores=sequences[..., 0])
    add_node(nodes, "head", num_cpus=0)
    with node_that_cannot_see(user_folder, nodes):
        path = space_file(tmp_path / "far.yaml", overrides)
        process = start("tune", path, "--trials", 2, "--address", nodes.address, "--runs", runs, "--json")
        ray_folder = Path(os.environ["RAY_TMPDIR"])
        seen = set()
        while process.poll() is None:
            seen |= {name for folder, _, names in os.walk(ray_folder) if folder.endswith("/files") for name in names}
            time.sleep(0.2)
        out, _ = finish(process)
    assert states(json.loads(out)) == ["complete"] * 2
    assert sum(len(name) == 64 for name in seen) == 3  # The data and two tables.
    assert list(ray_folder.rglob("files")) == []
    audit.check_scores(runs, "far")


def test_a_loop_gets_its_files_a_folder_and_two_gpus_on_a_node_without_the_users_disk(nodes, tmp_path):
    user_folder = tmp_path / "user_folder"
    user_folder.mkdir()
    (user_folder / "offset.txt").write_text("100")
    body = """
        from pathlib import Path
        offset = int((Path(__file__).parent / "offset.txt").read_text())
        (run.folder / "checkpoint").touch(exist_ok=False)
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        for step in run.schedule:
            run.report({"loss": offset + width + step.dials["length"], "gpus": len(gpus)})
    """
    loop = own_loops.function(user_folder, body, "run, width", args={"width": {"values": [1, 2]}})
    path = user_folder / "far.yaml"
    path.write_text(json.dumps(own_loops.recipe(loop, sweep={"resources": {"gpus": 2}})))
    add_node(nodes, "head", num_cpus=0)
    arguments = ("--address", nodes.address, "--runs", user_folder / "runs", "--json")
    with node_that_cannot_see(user_folder, nodes, gpus=range(90, 94)):
        out, err = cli("tune", path, *arguments)
        confirmation = json.loads(cli("confirm", "far", "--seeds", 3, *arguments)[0])
    assert "Running 2 at a time, 2 GPUs each" in err
    scores = {(trial["metrics"]["loss"], trial["metrics"]["gpus"]) for trial in json.loads(out)["trials"]}
    assert scores == {(100 + 1 + 16, 2), (100 + 2 + 16, 2)}
    assert confirmation["candidates"][0]["scores"] == [100 + 1 + 16] * 3


def test_a_command_runs_on_a_joined_node_only_if_that_has_its_folder(nodes, runs, tmp_path):
    source = "for step in run.schedule: run.report({'loss': step.dials['length']})"
    for name in ("shared", "hidden/project"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "far.yaml").write_text(
            json.dumps(own_loops.recipe(own_loops.script(tmp_path / name, source)))
        )
    add_node(nodes, "head", num_cpus=0)
    arguments = ("--address", nodes.address, "--runs", runs, "--json")
    with node_that_cannot_see(tmp_path / "hidden", nodes):
        out, _ = cli("tune", tmp_path / "shared/far.yaml", *arguments)
        _, err = cli("tune", tmp_path / "hidden/project/far.yaml", "--name", "lost", *arguments, status=2)
    assert json.loads(out)["best_metrics"]["loss"] == 16
    assert "loop.command cannot be started on" in err
    assert str(tmp_path / "hidden/project") in err
