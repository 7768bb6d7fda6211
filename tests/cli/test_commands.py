"""What commands do without a sweep: help, checks, bad input and the progress display."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
import typer
from driving import cli, space_file
from support import ROOT

from benchmarks.common import command
from sortsweep.cli.commands import app
from sortsweep.reports.progress import Pace


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--help"], 0), (["check", ROOT / "search_spaces/my_nets.yaml"], 0), (["tune", "bad.yaml"], 2)],
)
def test_help_check_and_bad_input_import_no_heavy_library(tmp_path, arguments, status):
    (tmp_path / "bad.yaml").write_text("model: {widht: 1}")
    _, err = cli(*arguments, status=status, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "ray", "mlflow", "optuna", "matplotlib", "numpy"}
    assert not (tmp_path / "runs").exists()


def test_every_argument_has_help_and_every_command_says_what_comes_next():
    for name, subcommand in typer.main.get_command(app).commands.items():
        assert "Next, " in subcommand.help, name
        assert [parameter.name for parameter in subcommand.params if not parameter.help] == [], name


def test_check_gives_the_searched_keys_and_the_full_config_as_json():
    out, _ = cli("check", ROOT / "search_spaces/schedule_tree.yaml", "--set", "model.width=64", "--json")
    result = json.loads(out)
    assert result["searched"] == [f"curriculum.lambdas.{index}" for index in (1, 2, 3)]
    assert result["config"]["model"]["width"] == 64
    assert result["config"]["task"]["length"] == 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "missing.yaml"], "missing.yaml: cannot be read"),
        (["train", ROOT / "search_spaces/lambda.yaml"], "is a range"),
        (["train", ROOT / "recipes/quick.yaml", "--device", "tpu"], "--device"),
        (["train", ROOT / "recipes/quick.yaml", "--scale", "nan"], "--scale"),
        (["tune", ROOT / "recipes/quick.yaml", "--name", "a/b"], "is a path"),
        (["tune", ROOT / "recipes/quick.yaml", "--timeout", "soon"], "--timeout"),
        (["best", "[bold]nothing"], "no sweep '[bold]nothing'"),
        (["ui"], "nothing has been run"),
    ],
)
def test_bad_input_has_status_2_and_names_the_cause(tmp_path, arguments, cause):
    out, err = cli(*arguments, "--json", status=2, cwd=tmp_path)
    assert cause in err
    assert cause in json.loads(out)["error"]


def test_init_never_overwrites(tmp_path):
    cli("init", cwd=tmp_path)
    (tmp_path / "recipes/quick.yaml").write_text("seed: 1")
    assert json.loads(cli("init", tmp_path, "--json")[0])["copied"] == []
    assert (tmp_path / "recipes/quick.yaml").read_text() == "seed: 1"


def test_a_terminal_gets_a_live_bar(tmp_path, runs):
    screen, child_terminal = pty.openpty()
    arguments = command("train", space_file(tmp_path / "r.yaml", {}), "--runs", runs)
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(arguments, stdout=child_terminal, stderr=child_terminal, env=env) as process:
        os.close(child_terminal)
        shown = b""
        with suppress(OSError):  # Reading a terminal fails once the child has closed it.
            for chunk in iter(lambda: os.read(screen, 4096), b""):
                shown += chunk
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert b"window 3 of 3, 100%" in shown


def test_the_time_left_ignores_start_up_and_resumed_work():
    pace = Pace()
    assert pace.seconds_left(done=0, now=0) is None
    assert pace.seconds_left(done=0, now=20) is None  # Still starting up.
    assert pace.seconds_left(done=0.4, now=21) is None  # Resumed work arrives all at once.
    assert pace.seconds_left(done=0.5, now=22) is None
    assert pace.seconds_left(done=0.6, now=32) == pytest.approx(40)
    assert pace.seconds_left(done=0, now=33) is None  # A new stage begins.


def test_the_time_left_waits_for_the_first_compile_and_for_enough_progress():
    pace = Pace()
    assert pace.seconds_left(done=0, now=0) is None
    assert pace.seconds_left(done=0.001, now=10) is None
    assert pace.seconds_left(done=0.002, now=70, is_held_up=True) is None
    assert pace.seconds_left(done=0.022, now=80) is None  # Two percent say too little.
    assert pace.seconds_left(done=0.102, now=120) == pytest.approx(449)
    assert pace.seconds_left(done=0.102, now=130, is_held_up=True) == pytest.approx(561.25)  # A later compile counts.


def test_the_time_left_recovers_within_a_minute_after_the_machine_was_busy():
    pace = Pace()
    done = 0
    for second in range(360):
        done += 1e-4 if second < 300 else 2e-3
        left = pace.seconds_left(done, now=second)
    assert left == pytest.approx((1 - done) / 2e-3)


def test_a_pause_for_scoring_hardly_moves_the_time_left_of_a_long_sweep():
    pace = Pace()
    for second in range(10_000):
        pace.seconds_left(done=second * 1e-5, now=second)
    assert pace.seconds_left(done=0.1, now=10_120) == pytest.approx(90_000, rel=0.03)
