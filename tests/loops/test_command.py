import json
import subprocess
import sys

import psutil
import pytest
import yaml
from own_loops import LENGTHS, Recording, follow, recipe, script

import sortsweep
from sortsweep.errors import BadInput
from sortsweep.loop import Killed, Misused, Paused

FINISH = "for step in run.schedule: run.report({'loss': step.dials['length']})"


def test_each_value_stays_one_argument(tmp_path, capsys):
    text = """two words, "quoted" 'twice'; $HOME {seed}"""
    words = ["--note", "{note}", "model.sizes={sizes}", "+optim.lr={lr}", "out={folder}", "${seed}", "{{seed}}", 5]
    source = f"print(json.dumps([os.getcwd(), *sys.argv[1:]]))\n{FINISH}"
    loop = script(tmp_path, source, *words, args={"note": text, "sizes": [1, 2]})
    follow(tmp_path, recipe(loop, training={"lr": 0.01}))
    assert json.loads(capsys.readouterr().out) == [
        *(str(tmp_path), "--note", text, "model.sizes=[1,2]", "+optim.lr=0.01"),
        *(f"out={tmp_path / 'job'}", "${seed}", "{seed}", "5"),
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("python train.py", "needs a list"),
        (["python", {"width": None}], "placeholder without quotes"),
        (["python", "{width}"], "no value for {width}"),
        (["python", "{lr}"], "no value for {lr}"),
    ],
)
def test_a_mistake_in_the_command_is_refused_before_it_runs(command, message):
    with pytest.raises(BadInput, match=message):
        sortsweep.check(recipe({"command": command}))


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(Misused, match=r"cannot be started.*no-such-program"):
        follow(tmp_path, recipe({"command": ["no-such-program"]}))


def test_a_killed_command_is_no_result(tmp_path):
    with pytest.raises(Killed):
        follow(tmp_path, recipe(script(tmp_path, "os.kill(os.getpid(), 9)")))


def test_a_script_run_by_hand_follows_its_default_and_imports_nothing_heavy(tmp_path):
    (tmp_path / "best.yaml").write_text(yaml.safe_dump(recipe({"command": ["python", "gone.py"]}, seed=4)))
    source = (
        "import json, sys, sortsweep\n"
        "run = sortsweep.current_run(default='best.yaml')\n"
        "lengths = [step.dials['length'] for step in run.schedule]\n"
        "run.report({'loss': 1})\n"
        "print(json.dumps([lengths, run.seed, list({'torch', 'ray', 'optuna', 'mlflow'} & sys.modules.keys())]))"
    )
    output = subprocess.check_output([sys.executable, "-c", source], cwd=tmp_path)
    assert json.loads(output) == [LENGTHS, 4, []]
    assert [path.name for path in tmp_path.iterdir()] == ["best.yaml"]


def test_a_script_in_a_sweep_imports_nothing_heavy(tmp_path, capsys):
    source = f"{FINISH}\nprint(run.device, {{'torch', 'ray', 'optuna', 'mlflow'}} & sys.modules.keys())"
    follow(tmp_path, recipe(script(tmp_path, source)))
    assert capsys.readouterr().out == "cpu set()\n"


def test_a_script_run_by_hand_needs_a_default():
    with pytest.raises(BadInput, match="default="):
        sortsweep.current_run()


def test_stopping_ends_every_process_after_a_chance_to_save(tmp_path):
    source = """
        import signal, subprocess
        signal.signal(signal.SIGTERM, lambda *_: ((run.folder / "saved").touch(), sys.exit(1)))
        children = [subprocess.Popen(["sleep", "600"], start_new_session=apart) for apart in (False, True)]
        (run.folder / "pids.new").write_text(json.dumps([os.getpid(), *(child.pid for child in children)]))
        (run.folder / "pids.new").rename(run.folder / "pids")
        time.sleep(600)
    """
    processes = []

    class Stopping(Recording):
        def heartbeat(self, steps):
            if (tmp_path / "job/pids").exists():
                processes.extend(map(psutil.Process, json.loads((tmp_path / "job/pids").read_text())))
            return not processes

    with pytest.raises(Paused):
        follow(tmp_path, recipe(script(tmp_path, source)), Stopping())
    assert (tmp_path / "job/saved").exists()
    assert len(processes) == 3
    assert all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)


def test_under_torchrun_every_rank_has_the_schedule_and_rank_zero_reports(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in run.schedule:
            total = torch.tensor(step.dials["length"])
            dist.all_reduce(total)
            run.report({"loss": total, f"rank {dist.get_rank()}": 1})
        dist.destroy_process_group()
    """
    launcher = ["torchrun", "--nproc-per-node", 2]
    seen = follow(tmp_path, recipe(script(tmp_path, source, launcher=launcher)))
    assert seen.losses == [2 * length for length in LENGTHS[::2]]
    assert all("rank 0" in window.metrics and "rank 1" not in window.metrics for window in seen.windows)


def test_a_script_that_is_run_by_hand_is_told_the_tuned_arguments_that_it_lacks(monkeypatch):
    loop = {"command": ["python", "train.py", "--lr={lr}", "--width", "{width}"], "args": {"width": 48}}
    recipe = {"loop": loop, "task": {"dials": {"length": {"easy": 1, "target": 4}}}, "training": {"lr": 0.03}}
    monkeypatch.setattr("sys.argv", ["train.py", "--width", "48"])
    with pytest.warns(UserWarning, match=r"tuned with lr 0\.03\. "):
        sortsweep.current_run(default=recipe)
