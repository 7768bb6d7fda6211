import os
import site
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.slow


def test_a_wheel_runs_outside_the_checkout(tmp_path):
    """In an environment of its own, which borrows this one's dependencies but not its sortsweep."""

    def run(*arguments):
        return subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-deps", *tmp_path.glob("dist/*.whl"))
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
        os.linesep.join(site.getsitepackages())
    )
    assert run("env/bin/python", "-c", "import sortsweep; print(sortsweep.__file__)").startswith(str(tmp_path))
    run("env/bin/sortsweep", "init")
    short = ["--trials", "1", "--set", "training.sequences=128", "--set", "training.compile=never"]
    assert "1 complete" in run("env/bin/sortsweep", "tune", "search_spaces/lambda.yaml", *short)
    assert "Wrote" in run("env/bin/sortsweep", "report", "lambda")
