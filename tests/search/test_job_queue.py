"""The fate of trials, with a real study and no Ray."""

import re
from dataclasses import replace

import optuna
import pytest
from made_up import DIGITS, dial_file, finished_job
from support import TINY, Heard

from sortsweep.config.loading import load_space
from sortsweep.errors import BadInput
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.study import Study, read_trials
from sortsweep.utils.files import sqlite_uri

SPACE = load_space(TINY, {"training.lr": {"min": 0.1, "max": 1}, "sweep.trials": 3})


@pytest.fixture
def queue(tmp_path):
    with Study.create(tmp_path, "search", ["accuracy"]) as study:
        yield JobQueue(study, SearchProposer(SPACE, study), SPACE.sweep, Heard(), lambda trial: None)


def test_lost_trials_come_first_and_postponed_ones_last(queue):
    first = queue.next_job()
    second = queue.next_job()
    queue.postpone(first, "needs more room")
    queue.worker_lost(second, hung=False, saved=False)
    assert [trial.number for trial in iter(queue.next_job, None)] == [1, 2, 0]
    assert queue.remaining() == 3


def test_a_trial_fails_after_three_deaths_without_progress(queue):
    states = []
    for saved in (False, False, True, False, False):
        job = queue.next_job()
        queue.worker_lost(job, hung=False, saved=saved)
        states.append((job.number, job.state))
    assert states == [(0, "running")] * 4 + [(0, "failed")]


def test_nothing_starts_after_a_stop(queue):
    queue.stop()
    assert (queue.next_job(), queue.study.trials) == (None, {})


def test_a_study_of_a_later_format_is_refused(queue, tmp_path):
    study = optuna.load_study(study_name=None, storage=sqlite_uri(tmp_path / "study.db"))
    assert study.user_attrs["format"] == 1
    study.set_user_attr("format", 2)
    with pytest.raises(BadInput, match=r"study\.db has format 2"):
        read_trials(tmp_path)


@pytest.mark.parametrize(("step_flops", "is_small"), [([], False), ([1e6], True), ([1e6, 2e9], False)])
def test_a_users_model_is_small_while_every_measured_step_is(tmp_path, step_flops, is_small):
    space = load_space(dial_file(DIGITS), {"training.lr": {"min": 0.1, "max": 1}})
    with Study.create(tmp_path, "search", space.sweep.objectives) as study:
        queue = JobQueue(study, SearchProposer(space, study), space.sweep, Heard(), lambda trial: None)
        for flops in step_flops:
            job = queue.next_job()
            for window in finished_job(job.number, job.recipe, 1.0).windows:
                queue.window_done(job, replace(window, metrics=window.metrics | {"flops": flops * window.steps}), [])
        assert queue.has_small_steps() == is_small


def test_the_line_of_a_finished_control_says_where_it_held_its_dials(tmp_path):
    space = load_space(dial_file(DIGITS, sweep={"ranges": "auto", "trials": 12}))
    heard = Heard()
    with Study.create(tmp_path, "search", space.sweep.objectives) as study:
        queue = JobQueue(study, SearchProposer(space, study), space.sweep, heard, lambda trial: None)
        for job in iter(queue.next_job, None):
            for window in finished_job(job.number, job.recipe, 1.0).windows:
                queue.window_done(job, window, [])
    held_at = re.findall(r"no curriculum: digits (\d+) in 300 steps  lr=", heard.text)
    assert held_at == ["6", "1", "4"], heard.text
