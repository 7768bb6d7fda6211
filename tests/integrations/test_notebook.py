"""A real notebook, run by nbclient in an ipykernel."""

import json
import os
import sys
from pathlib import Path

import pytest

import sortsweep

nbclient = pytest.importorskip("nbclient")
pytest.importorskip("ipykernel")
import nbformat  # noqa: E402
from jupyter_client import AsyncKernelManager  # noqa: E402

pytestmark = pytest.mark.slow

SETUP = """
import json
import sortsweep
import torch
from torch import nn

BITS = 2
SIGNS = torch.tensor([1.0, -1.0]).repeat(500)
space = {
    "sweep": {"trials": 2, "sampler": "grid", "objective": "max:margin"},
    "task": {"dials": {"bias": {"easy": 0.5, "target": 0.01, "log": True}}},
    "training": {"lr": {"values": [0.01, 0.03]}, "batch_size": 32},
    "curriculum": {"windows": 2, "total_steps": 12},
    "evaluation": {"validation": 64, "test": 64, "per_pixel": 1},
}
open("space.yaml", "w").write(json.dumps(space))

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 1), nn.Flatten(0))
"""
TASK = """
class Parity:
    def draw(self, count, generator, split, bias):
        inputs = torch.where(torch.rand(count, 6, 1, generator=generator) < (1 + bias) / 2, 1.0, -1.0)
        return inputs, inputs[:, :BITS, 0].prod(1) * SIGNS[0]

    def loss(self, predictions, targets):
        return nn.functional.softplus(-predictions * targets)

    def metrics(self, predictions, targets):
        return {"accuracy": predictions * targets > 0, "margin": predictions * targets}
"""
EDITED_TASK = TASK.replace("SIGNS[0]", "SIGNS[1]")
TUNE = "{0} = sortsweep.tune('space.yaml', task=Parity, model=build, name='{0}')"
REFUSED = """
try:
    sortsweep.tune("space.yaml", task=Parity, model=build, name="first")
except sortsweep.errors.BadInput as error:
    print(error)
"""
TRAIN = "trained = sortsweep.train('space.yaml', {'training.lr': 0.01}, task=Parity, model=build)"


def run_notebook(cells, folder):
    """Run cells in a new kernel, and return the outputs of each."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    manager = AsyncKernelManager(ip="127.0.0.1")
    client = nbclient.NotebookClient(notebook, km=manager, timeout=600, resources={"metadata": {"path": str(folder)}})
    client.execute(cleanup_kc=True)
    nbformat.write(notebook, folder / f"{len(cells)}-cells.ipynb")  # This shows what happened if the test fails.
    return [cell.outputs for cell in notebook.cells]


def only_display(outputs):
    (display,) = [output.data for output in outputs if output.output_type == "display_data"]
    return display


def printed(outputs):
    return "".join(output.text for output in outputs if output.output_type == "stream")


def test_a_notebook_tunes_shows_progress_resumes_and_reuses_nothing_stale(tmp_path, monkeypatch):
    # The kernel is this Python, whatever kernels the user has installed, and it writes nothing outside the folder.
    kernel = tmp_path / "jupyter/kernels/python3/kernel.json"
    kernel.parent.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel.write_text(json.dumps({"argv": command, "display_name": "test", "language": "python"}))
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    monkeypatch.setenv("PYTHONPATH", str(Path(sortsweep.__file__).parents[1]), prepend=os.pathsep)
    runs = tmp_path / "runs"

    *_, outputs = run_notebook([SETUP, TASK, TUNE.format("first")], tmp_path)
    display = only_display(outputs)
    for part in ("Sweep first: 2 trials", "Verdict:"):
        assert part in display["text/plain"]
    assert "Verdict:" in display["text/html"]
    first = sortsweep.status("first", runs=runs)

    # After a restart the sweep resumes and trains nothing again, although the cells have other numbers.
    cells = ["unrelated = 1", SETUP, TASK, TUNE.format("first"), TRAIN, EDITED_TASK, REFUSED, TUNE.format("second")]
    *_, resumed, trained, _, refused, _ = run_notebook(cells, tmp_path)
    assert "Verdict:" in only_display(resumed)["text/plain"]
    assert sortsweep.status("first", runs=runs)["compute"] == first["compute"]
    assert "window 2" in only_display(trained)["text/plain"]
    assert "reused" not in only_display(trained)["text/plain"]

    advice = printed(refused)
    assert "sortsweep.tune('runs/sweeps/first/space.yaml')" in advice
    assert "pass name='first-2' and from_sweep='first'" in advice
    second = sortsweep.status("second", runs=runs)
    assert (second["compute"]["windows_trained"], second["compute"]["windows_reused"]) == (4, 0)
    assert second["best_metrics"]["margin"] != first["best_metrics"]["margin"]
    assert printed([*outputs, *resumed, *trained]) == ""
