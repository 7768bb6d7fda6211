import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def released_runs(tmp_path):
    with tarfile.open(Path(__file__).with_name("runs.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "runs"
