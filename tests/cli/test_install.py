"""The package works when it is installed from a wheel or from git, and with the oldest libraries that it allows."""

import json
import os
import shutil
import site
import subprocess
import sys

import pytest
from browsing import browser, listed_trials, visit
from support import ROOT

pytestmark = pytest.mark.slow

SHORT_MAIN_JOB = [
    "search_spaces/lambda.yaml",
    "--set=training.sequences=128",
    "--set=curriculum.total_flops=2e10",
    "--set=training.compile=never",
]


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
    assert "1 complete" in run("env/bin/sortsweep", "tune", *SHORT_MAIN_JOB, "--trials", "1")
    assert "Wrote" in run("env/bin/sortsweep", "report", "lambda")


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the oldest libraries are tested on the oldest Python")
def test_it_leaves_an_older_torch_in_place_and_runs_with_the_oldest_libraries(tmp_path, request):
    """This downloads torch with its CUDA libraries, which takes minutes and 7 GB."""

    def run(*arguments):
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    request.addfinalizer(lambda: shutil.rmtree(tmp_path / "env", ignore_errors=True))
    oldest = (ROOT / "constraints-oldest.txt").read_text().replace("ray==", "ray[tune]==")
    (tmp_path / "oldest.txt").write_text(oldest)
    run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--no-compile", "--requirement", "oldest.txt")

    before = set(run("env/bin/pip", "freeze").splitlines())
    run("env/bin/pip", "install", next(tmp_path.glob("dist/*.whl")))
    after = set(run("env/bin/pip", "freeze").splitlines())
    assert [line.split()[0] for line in before ^ after] == ["sortsweep"]

    run("env/bin/sortsweep", "init")
    assert "3 complete" in run("env/bin/sortsweep", "tune", *SHORT_MAIN_JOB, "--trials", "3")
    assert "Wrote" in run("env/bin/sortsweep", "report", "lambda")
    # MLflow's faults never stop a sweep, so only its pictures show that it works.
    assert len(list(tmp_path.glob("runs/artifacts/*/*/artifacts/heatmaps/window_01.png"))) == 3

    ranking = json.loads(run("env/bin/sortsweep", "status", "lambda", "--json"))["ranking"]
    serve = ["env/bin/sortsweep", "ui", "--json"]
    with browser() as page, subprocess.Popen(serve, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as ui:
        try:
            links = json.loads("".join(iter(ui.stdout.readline, "}\n")) + "}")["links"]
            assert listed_trials(visit(page, links["trials"]), 3) == ranking
            page.get_by_role("columnheader").filter(has_text="score/accuracy").first.wait_for()
            visit(page, links["charts"]).locator(".js-plotly-plot .xtitle", has_text="cost/flops").first.wait_for()
        finally:
            ui.terminate()
