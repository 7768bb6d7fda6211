import shutil

import pytest
from support import ROOT

from sortsweep.store.version import code_version


@pytest.mark.parametrize(
    ("file", "old", "new", "same"),
    [
        ("models/heads.py", "TEMPERATURE = 0.1", "# a remark\nTEMPERATURE = (0.1)", True),
        ("models/heads.py", "The paper's head", "A head", True),
        ("models/heads.py", "width: int, dim: int", "width: float, dim: float", True),
        ("training/window.py", "diverged (NaN) in window", "blew up in window", True),
        ("config/fields.py", "is all zeros", "is zero", True),
        ("models/factory.py", "so it cannot learn", "so it is stuck", True),
        ("config/cost.py", '"evaluation.test": 4', '"evaluation.test": 9', True),
        ("models/heads.py", "TEMPERATURE = 0.1", "TEMPERATURE = 0.2", False),
        ("models/heads.py", "TEMPERATURE = 0.1", "TEMPERATURE = 0.1\ntorch.set_flush_denormal(True)", False),
        ("models/fused.py", ".relu()", ".tanh()", False),
        ("config/fields.py", "x / norm", "x / -norm", False),
        ("config/cost.py", "KERNEL = 5", "KERNEL = 3", False),
        ("config/schedule.py", "math.cos", "math.sin", False),
        ("training/optimisers/soap.py", "(0.95, 0.95)", "(0.9, 0.95)", False),
        ("sorting/metrics.py", "distances.argmin", "distances.argmax", False),
        ("sorting/maps.py", "PRECISE = 0.9", "PRECISE = 0.8", False),
        ("training/data.py", "2**17", "2**16", False),
    ],
)
def test_the_code_version_follows_what_can_change_a_result(tmp_path, file, old, new, same):
    copy = shutil.copytree(ROOT / "sortsweep", tmp_path / "sortsweep", ignore=shutil.ignore_patterns("__pycache__"))
    text = (copy / file).read_text()
    assert old in text
    (copy / file).write_text(text.replace(old, new))
    assert (code_version(copy) == code_version()) == same
