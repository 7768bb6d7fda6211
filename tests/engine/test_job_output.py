"""Collecting what a job prints, without a cluster."""

import logging
import sys

from driving import wait_until
from hypothesis import given
from hypothesis import strategies as st

from sortsweep.engine.job_output import MAX_LINE_BYTES, capture_output


def log_of(name, job):
    sent = []
    with capture_output(name, sent.append):
        job()
    return "".join(sent)


@given(st.lists(st.text("aé \n", max_size=8), max_size=8))
def test_lines_arrive_whole_however_they_are_written(pieces):
    log = log_of("trial 1", lambda: sys.stdout.writelines(pieces))
    assert log == "".join(f"trial 1: {line}\n" for line in "".join(pieces).splitlines())


def test_a_logging_handler_of_an_earlier_job_writes_for_the_current_one():
    logger = logging.Logger("user")
    assert log_of("trial 0", lambda: logger.addHandler(logging.StreamHandler())) == ""
    logger.warning("between jobs")
    assert log_of("trial 1", lambda: logger.warning("hello")) == "trial 1: hello\n"


def test_a_progress_bar_leaves_its_last_state_and_an_endless_line_is_cut():
    def job():
        for percent in range(101):
            print(f"\r{percent}%", end="")
        print("\r")
        for _ in range(100):
            print("x" * 100, end="")

    assert log_of("a", job) == f"a: 100%\na: {'x' * MAX_LINE_BYTES} [cut]\n"


def test_the_lines_of_a_job_that_hangs_are_sent():
    sent = []
    with capture_output("a", sent.append):
        print("stuck")
        wait_until(lambda: sent, seconds=20)
    assert sent == ["a: stuck\n"]
