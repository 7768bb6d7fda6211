"""A disk that fills up during a sweep."""

import json
import shutil
import subprocess

import pytest
from driving import RATES, cli, space_file, states

from benchmarks import audit

pytestmark = pytest.mark.slow


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk], capture_output=True)
    if mount.returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("free", [0, 700_000])
def test_a_full_disk_is_named_and_nothing_is_lost(small_disk, runs, tmp_path, free):
    runs = shutil.copytree(runs, small_disk / "runs")
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - free))
    arguments = ("tune", space_file(tmp_path / "big.yaml", RATES), "--trials", 8, "--runs", runs, "--json")
    assert "error: the disk is full" in cli(*arguments, status=1)[1]

    (small_disk / "ballast").unlink()
    assert states(json.loads(cli(*arguments)[0])) == ["complete"] * 8
    audit.check_mlflow(runs, "big")
    audit.check_scores(runs, "big")
