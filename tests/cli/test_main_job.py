"""Tune, browse, extract the best schedule, train and sort, with the commands that a user types."""

import csv
import io
import ipaddress
import json
import re
import shutil
import signal
import socket
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from browsing import browser, check_links, target, visit
from driving import RATES, cli, finish, space_file, start, states
from playwright.sync_api import expect

import sortsweep
from benchmarks import audit
from sortsweep.config.schedule import RATE_POWER
from sortsweep.errors import BadInput
from sortsweep.tracking.database import open_database
from sortsweep.utils.folders import RunsFolder

TRACE = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-s", "0", "-o"]


def as_json(*arguments, **options):
    out, _ = cli(*arguments, "--json", **options)
    return json.loads(out)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """A sweep of four trials, run in an empty folder. If strace works here, it records the network calls."""
    home = tmp_path_factory.mktemp("à la maison")
    mark = audit.new_mark()
    space_file(home / "first.yaml", RATES | {"sweep.trials": 4, "curriculum.iterations": 10})
    traced = False
    if shutil.which("strace"):
        traced = subprocess.run([*TRACE, home / "calls", "true"]).returncode == 0
    prefix = [*TRACE, home / "calls"] if traced else []
    out, err = cli("tune", "first.yaml", cwd=home, env=mark, prefix=prefix)
    status = as_json("status", "first", cwd=home)
    return SimpleNamespace(
        home=home,
        runs=home / "runs",
        out=out,
        err=err,
        status=status,
        traced=traced,
        leftover_processes=audit.marked_processes(mark),
    )


def test_tune_tells_the_cost_the_result_and_what_comes_next(sweep):
    assert states(sweep.status) == ["complete"] * 4
    assert re.match(r"Sweep first: 4 trials, about 480 steps and \S+ FLOPs", sweep.err)
    assert all(line.startswith(("Sweep", "Starting", "Running", "trial", "first:")) for line in sweep.err.splitlines())
    assert f"The best of 4 complete trials is trial {sweep.status['best']}" in sweep.out
    assert "Chance is 0.25" in sweep.out
    assert "sortsweep train runs/sweeps/first/best.yaml" in sweep.out
    audit.check_mlflow(sweep.runs, "first")


def test_a_sweep_leaves_no_process_and_no_stray_file(sweep):
    assert sweep.leftover_processes == []
    assert {path.name for path in sweep.home.iterdir()} <= {"first.yaml", "runs", "calls"}


def test_a_sweep_stays_on_loopback(sweep):
    if not sweep.traced:
        pytest.skip("needs strace")
    hosts = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (sweep.home / "calls").read_text())
    addresses = {getattr(ip, "ipv4_mapped", None) or ip for ip in map(ipaddress.ip_address, hosts)}
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []


def test_mlflow_holds_the_documented_keys(sweep):
    from mlflow import MlflowClient

    client = MlflowClient(open_database(RunsFolder.at(sweep.runs)))
    run_id = sweep.status["trials"][0]["mlflow_run_id"]
    assert set(client.get_run(run_id).data.metrics) - {"target/precision_limit"} == {
        "cost/steps",
        "window/lambda",
        "window/log10_lambda",
        "window/lr",
        "window/accuracy",
        "window/error",
        "target/accuracy",
        "target/error",
        "cost/flops",
        "cost/seconds",
        "train/loss",
        "score/accuracy",
        "score/seeds",
    }
    assert max(row.step for row in client.get_metric_history(run_id, "train/loss")) == 120
    with np.load(client.download_artifacts(run_id, "heatmaps/window_01.npz")) as maps:
        assert set(maps) == {"mu", "sigma", "error", "unweighted_error", "accuracy"}
    assert set(client.get_run(run_id).data.params) == {"schedule", "training.lr"}
    colours = {client.get_run(trial["mlflow_run_id"]).data.tags["mlflow.runColor"] for trial in sweep.status["trials"]}
    assert len(colours) == 4
    assert "recipe.yaml" in {file.path for file in client.list_artifacts(run_id)}
    sweep_artifacts = {file.path for file in client.list_artifacts(sweep.status["mlflow_run_id"])}
    assert {"space.yaml", "best.yaml", "report.html", "plots"} <= sweep_artifacts


def test_status_prints_the_trials_as_csv_and_lists_the_sweep(sweep):
    out, _ = cli("status", "first.yaml", "--csv", cwd=sweep.home)
    accuracies = [float(row["accuracy"]) for row in csv.DictReader(io.StringIO(out))]
    assert accuracies == [trial["metrics"]["accuracy"] for trial in sweep.status["trials"]]
    assert [listed["name"] for listed in as_json("status", cwd=sweep.home)["sweeps"]] == ["first"]


def test_the_best_recipe_replays_exactly_and_its_model_sorts(sweep, runs, tmp_path):
    import mlflow

    best = as_json("best", "first", "-o", tmp_path / "best.yaml", cwd=sweep.home)
    assert best["metrics"]["accuracy"] == max(trial["metrics"]["accuracy"] for trial in sweep.status["trials"])
    trained = as_json("train", tmp_path / "best.yaml", "--device", "cpu", "--runs", runs)
    assert not any(window["reused"] for window in trained["windows"])
    assert trained["metrics"] == best["metrics"]
    assert trained["test"]["error"] != trained["metrics"]["error"]
    assert as_json("evaluate", trained["model"], "--device", "cpu")["metrics"] == best["metrics"]

    inputs = np.random.default_rng(0).normal(size=(7, 4, 3)).astype("float32")
    np.save(tmp_path / "in.npy", inputs)
    cli("sort", trained["model"], tmp_path / "in.npy", "-o", tmp_path / "out.npy")
    expected = sortsweep.load_model(trained["model"]).predict(inputs)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    mlflow.set_tracking_uri(open_database(RunsFolder.at(runs)))
    logged = mlflow.pyfunc.load_model(trained["mlflow_model_uri"])
    model = mlflow.get_logged_model(trained["mlflow_model_uri"].removeprefix("models:/"))
    logged_metrics = {metric.key: metric.value for metric in model.metrics}
    assert model.name == "best"
    assert logged_metrics["test/accuracy"] == trained["test"]["accuracy"]
    for size in (1, 7):
        np.testing.assert_array_equal(logged.predict(inputs[:size]), expected[:size])

    longer = sortsweep.train(tmp_path / "best.yaml", scale=2, runs=runs)
    assert [window["iterations"] for window in longer["windows"]] == [20] * 3
    assert longer["model"] != trained["model"]
    gentler = as_json("train", tmp_path / "best.yaml", "--scale", 2, "--scale-lr", "--runs", runs)["windows"][0]
    assert longer["windows"][0]["lr"] == trained["windows"][0]["lr"]
    assert gentler["iterations"] == 20
    assert gentler["lr"] == pytest.approx(longer["windows"][0]["lr"] * 2**RATE_POWER)


def test_the_report_fits_a_phone(sweep):
    with browser() as page:
        visit(page, (sweep.runs / "sweeps/first/report.html").as_uri(), width=390)
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        expect(page.get_by_text("The best of 4 complete trials")).to_be_in_viewport()
        assert "Still running" not in page.content()
        # Plots are rendered at 160 dpi and a point is 1/72 inch, so this is the size of a point on the screen.
        pixels_per_point = page.evaluate(
            "[...document.images].map(image => image.width / image.naturalWidth * 160 / 72)"
        )
        assert len(pixels_per_point) >= 7
        assert min(pixels_per_point) > 1


@pytest.mark.thorough
def test_the_links_that_ui_prints_work_in_a_browser(sweep):
    final = sortsweep.train(sweep.runs / "sweeps/first/best.yaml", scale=2, name="final", runs=sweep.runs)
    with socket.create_server(("127.0.0.1", 0)) as busy, browser() as page:
        port = busy.getsockname()[1]
        mark = audit.new_mark()
        # A shell script's `&` starts a process with SIGINT ignored.
        in_the_background = ("sh", "-c", 'trap "" INT; exec "$@"', "sh")
        process = start("ui", "--port", port, "--json", cwd=sweep.home, env=mark, prefix=in_the_background)
        try:
            shown = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
            assert shown["port"] != port
            links = check_links(page, shown, sweep.status)
            name = f"trial {sweep.status['best']}"
            assert sweep.status["mlflow_run_id"] in links["this sweep"]
            expect(visit(page, links["best.yaml"]).get_by_text("of the sweep first")).to_be_visible()
            report = visit(page, links["the report"]).frame_locator("iframe").first
            expect(report.get_by_text("The best of 4")).to_be_visible()
            visit(page, links[name]).get_by_text("Show more").first.click()
            training = target(page, "final")
            assert final["mlflow_run_id"] in training
            assert target(visit(page, shown["links"]["answer"]), "final") == training
            assert target(visit(page, training), f"{name} of first") == links[name]
            expect(visit(page, shown["links"]["charts"]).get_by_text("window/log10_lambda").first).to_be_attached()
        finally:
            process.send_signal(signal.SIGINT)
            finish(process, 130)
    assert audit.survivors(mark, patience=10) == []


def test_clean_keeps_the_best_and_deletes_a_sweep_only_when_told(sweep, tmp_path):
    runs = shutil.copytree(sweep.runs, tmp_path / "copy")
    stored = len(list(runs.glob("windows/*/*.weights")))
    result = as_json("clean", "--runs", runs)
    assert result["windows_freed"] == stored - 3
    assert result["windows_kept"] == 3
    assert result["bytes_freed"] > 0
    replay = sortsweep.train(runs / "sweeps/first/best.yaml", device="cpu", runs=runs)
    assert all(window["reused"] for window in replay["windows"])

    cli("clean", "--sweep", "first", "--runs", runs, answer="n\n", status=2)
    assert sortsweep.status("first", runs=runs)["trials"] == sweep.status["trials"]
    assert "Deleted the sweep first" in cli("clean", "--sweep", "first", "--runs", runs, answer="y\n")[0]
    with pytest.raises(BadInput, match="no sweep 'first'"):
        sortsweep.status("first", runs=runs)
    audit.check_mlflow(sweep.runs, "first")  # Cleaning the copy has not touched the original.
