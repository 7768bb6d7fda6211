"""The package works when it is installed from a wheel or from git."""

import os
import site
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(tmp_path, way):
    """The new virtual environment uses this one's dependencies, but not its sortsweep."""

    def run(*arguments):
        return subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    if way == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    elif not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    run(sys.executable, "-m", "venv", "env")
    source = next(tmp_path.glob("dist/*.whl")) if way == "wheel" else f"git+{ROOT.as_uri()}"
    run("env/bin/pip", "install", "--no-deps", source)
    site_packages = next(tmp_path.glob("env/lib/*/site-packages"))
    (site_packages / "dependencies.pth").write_text(os.linesep.join(site.getsitepackages()))

    assert run("env/bin/python", "-c", "import sortsweep; print(sortsweep.__file__)").startswith(str(tmp_path))
    run("env/bin/sortsweep", "init")
    short = ["--trials", "1", "--set", "training.sequences=128", "--set", "training.compile=never"]
    assert "1 complete" in run("env/bin/sortsweep", "tune", "search_spaces/lambda.yaml", *short)
    assert "Wrote" in run("env/bin/sortsweep", "report", "lambda")
