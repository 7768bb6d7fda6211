import importlib.util
import os
import shutil
import tarfile
from pathlib import Path

import pytest

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    settings.load_profile("seeded")

os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAY_ADDRESS", None)
importlib.import_module("benchmarks.common")  # turns MLflow's telemetry off before any test imports it


def pytest_configure(config):
    """A process cannot hide CUDA and show it again, so the tests marked `gpu` have a run of their own."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "ray_cluster" in item.fixturenames and not item.get_closest_marker("quick"):
            item.add_marker("thorough")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.device_count():
            pytest.skip("needs a CUDA device, and `pytest -m gpu`")


@pytest.fixture(autouse=True)
def forget_tracking_uri():
    yield
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # `mlflow.set_tracking_uri` sets it


@pytest.fixture(scope="session")
def empty_runs(tmp_path_factory):
    from sortsweep.tracking.database import open_database
    from sortsweep.utils.folders import RunsFolder

    folder = RunsFolder.at(tmp_path_factory.mktemp("empty"))
    open_database(folder)
    return folder.root


@pytest.fixture
def runs(tmp_path, empty_runs):
    """A runs folder whose database exists, since making one takes seconds."""
    return shutil.copytree(empty_runs, tmp_path / "my résultats 100%")


@pytest.fixture(scope="module")
def ray_cluster():
    """One private cluster for a module's sweeps."""
    from sortsweep.engine import cluster

    with cluster.connect(None):
        yield


@pytest.fixture
def released_runs(tmp_path):
    """A runs folder that the release 68a7518 wrote: the sweeps `finished` and `interrupted`, and the model `model`."""
    with tarfile.open(Path(__file__).parent / "released/68a7518/runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "runs"
