"""The keys under which Tune gets a window's dials and metrics."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortsweep.engine.cluster import LOOPBACK_ONLY, QUIET
from sortsweep.utils.process import temporary_environment

HARMLESS = ["loss", "val/top-1", "metrics.done"]
TAKEN = ["done", "config", "window", "record", "tests", "digits", "should_checkpoint", "config/seed", "__duplicate__"]


@pytest.fixture(scope="module")
def window_report():
    with temporary_environment(QUIET | LOOPBACK_ONLY):  # Ray reads these when it is imported, and later tests start it.
        from sortsweep.engine.window_report import window_report
    return window_report


@given(st.lists(st.sampled_from(HARMLESS + TAKEN), unique=True))
def test_a_metric_keeps_its_name_only_where_that_is_free(window_report, names):
    metrics = {name: 10.0 + index for index, name in enumerate(names)}
    window = SimpleNamespace(number=2, lr=0.1, steps=30, dials={"digits": 3, "date": 4}, metrics=metrics)
    report = window_report(window)
    fixed = {"window": 2, "lr": 0.1, "steps": 30, "record": window, "digits": 3, "dials.date": 4}
    assert {key: report.pop(key) for key in fixed} == fixed
    assert sorted(report.values()) == list(metrics.values())
    assert not report.keys() & set(TAKEN)
    assert all(report[name] == metrics[name] for name in names if name in HARMLESS)
