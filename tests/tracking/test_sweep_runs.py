"""What MLflow keeps of a sweep between commands: the user's notes, the sweep's ending, and rows cut off by a kill."""

from dataclasses import replace
from pathlib import Path

import made_up
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import dial_recipe, finished_job, made_up_sweep
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from sortsweep.config.objective import Objective
from sortsweep.listener import Listener
from sortsweep.runner import publishing
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial
from sortsweep.tracking import entries, notes
from sortsweep.tracking.experiment import Experiment
from sortsweep.tracking.view import PARENT, RunView, job_view
from sortsweep.utils.folders import RunsFolder

DESCRIPTION = "mlflow.note.content"
LOSS = Objective("min:loss")


class Killed(BaseException):
    """Stands for kill -9, so no `except Exception` catches it."""


def view_of(loss):
    job = finished_job(0, dial_recipe(), loss)
    return job_view(Trial([job]), job, objective=LOSS)


def open_experiment(runs, name="sweep", group="group"):
    return Experiment(RunsFolder.at(runs), None, name, group)


def description_of(experiment, run_id):
    return experiment.client.get_run(run_id).data.tags[DESCRIPTION]


def test_a_users_note_survives_updates_a_final_training_and_a_restart(runs):
    experiment = open_experiment(runs)
    view = view_of(0.5)
    run_id = experiment.show(replace(view, state="running", windows=view.windows[:1]))
    experiment.client.set_tag(run_id, DESCRIPTION, f"Above.\n{description_of(experiment, run_id)}\n\nBelow, *twice*.")
    experiment.show(view)
    experiment.link_training("0", "final", "#/there")
    open_experiment(runs).show(replace(view, reason="Changed."))
    description = description_of(experiment, run_id)
    own_text, _, note = description.partition("Trained to the end as [final](#/there).\n\n")
    assert note.split() == ["Above.", "Below,", "*twice*."]
    assert own_text.startswith("Changed.")
    assert [own_text.count(f"| {window}&emsp;| ") for window in (1, 2, 3)] == [1, 1, 1]

    new_run_id = experiment.show(view_of(0.25))
    assert new_run_id != run_id
    assert description_of(experiment, new_run_id).endswith(note)


def test_the_description_of_an_older_versions_run_is_kept_in_a_tag(runs):
    experiment = open_experiment(runs)
    run_id = experiment.show(view_of(0.5))
    experiment.client.delete_tag(run_id, "sortsweep.own_lines")
    experiment.client.set_tag(run_id, DESCRIPTION, "An old table, and a note.")
    experiment.show(replace(view_of(0.5), reason="Changed."))
    assert experiment.client.get_run(run_id).data.tags["sortsweep.earlier_description"] == "An old table, and a note."


_LINES = st.lists(st.text("ab |-", max_size=4), max_size=6).map("\n".join)


@given(_LINES, _LINES, _LINES)
def test_any_note_keeps_its_lines(own_text, new_text, note):
    description, fingerprints = notes.join_description(own_text, "")
    _, found = notes.split_description(f"{description}\n{note}", fingerprints)
    _, found_again = notes.split_description(*notes.join_description(new_text, found))
    assert found.split() == note.split()
    assert found_again == found


def test_a_long_note_takes_the_room_it_needs():
    description, _ = notes.join_description("first\n" + "x" * 100, "n" * 7950)
    assert description == "first\n\n" + "n" * 7950


def test_a_kill_after_rows_are_committed_loses_no_tag_and_doubles_no_score(runs, monkeypatch):
    log_metrics = SqlAlchemyStore._log_metrics
    for key in ("window/lr", "score/loss"):

        def commit_and_die(store, run_id, metrics, key=key):
            log_metrics(store, run_id, metrics)
            if any(metric.key == key for metric in metrics):
                raise Killed

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(SqlAlchemyStore, "_log_metrics", commit_and_die)
            open_experiment(runs).show(view_of(0.5))

    experiment = open_experiment(runs)
    run_id = experiment.show(view_of(0.5))
    assert experiment.client.get_run(run_id).data.tags["sortsweep.first_window"] == view_of(0.5).windows[0].key
    assert len(experiment.client.get_metric_history(run_id, "score/loss")) == 1


@pytest.mark.parametrize(
    ("logged_state", "scores", "status"),
    [
        ("failed", {"loss": 1.0}, "FAILED"),
        ("interrupted", {"loss": 1.0}, "KILLED"),
        ("running", {"loss": 1.0}, "FINISHED"),
        ("running", None, "FAILED"),
    ],
)
def test_publishing_keeps_how_a_sweep_ended(runs, logged_state, scores, status):
    made_up_sweep(runs, "sweep", "min:loss", [scores])
    folder = SweepFolder.find(RunsFolder.at(runs), "sweep")
    with Study(folder.path) as study:
        experiment = open_experiment(runs, group=study.uid)
    run_id = experiment.show(RunView(PARENT, "sweep", logged_state))
    assert publishing.publish(folder, RunsFolder.at(runs), None, Listener(), dict)
    assert experiment.client.get_run(run_id).info.status == status


def test_the_summary_links_to_the_latest_final_model(runs):
    experiment = open_experiment(runs)
    parent = RunView(PARENT, "sweep", "complete", note="The answer.")
    parent_id = experiment.show(parent)
    experiment.show(view_of(0.5), parent_id)
    for name in ("first", "second"):
        open_experiment(runs).link_training("0", name, f"#/{name}")
    link = "The final model of trial 0 is in [second](#/second)."
    assert description_of(experiment, parent_id) == f"The answer.\n\n{link}"
    experiment.show(replace(parent, note="A new answer."))
    summary = Path(experiment.client.download_artifacts(parent_id, "summary.md"))
    assert summary.read_text() == f"A new answer.\n\n{link}"


def test_the_leaders_ranks_are_exact_while_a_sweep_runs(tmp_path):
    folder, runs = made_up.new_sweep(tmp_path)
    ranks = {}
    with Study.create(folder.path, folder.name, ["accuracy"]) as study:
        for count in range(1, len(made_up.LOSSES) + 1):
            job = made_up.add_trial(study, folder, runs)
            *views, parent = publishing.views_after_job(folder, runs, study, job)
            ranks |= {int(view.id): view.rank for view in views}
            by_loss = sorted(range(count), key=made_up.LOSSES.__getitem__)
            assert sorted(ranks, key=ranks.get)[:10] == by_loss[:10]
            assert parent.note.startswith(f"The sweep is still running, with {count} of 12")
            assert f"is trial {by_loss[0]}." in parent.note


def test_one_fresh_seed_is_singular():
    job = finished_job(0, dial_recipe(), 0.5)
    assert job_view(Trial([job], fresh=[job]), job, objective=LOSS).name == "trial 0 · loss 0.5000 (1 fresh seed)"


def test_every_colour_stands_out_on_the_light_and_the_dark_background():
    def luminance(colour):
        """As the Web Content Accessibility Guidelines define it."""
        channels = [value / 255 for value in bytes.fromhex(colour[1:])]
        linear = [value / 12.92 if value < 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    for number in range(-20, 200):
        own = luminance(entries.run_colour(str(number))) + 0.05
        assert (luminance("#ffffff") + 0.05) / own >= 3
        assert own / (luminance("#11171c") + 0.05) >= 3


def test_an_interrupted_sweep_says_so_and_links_to_no_missing_file(tmp_path):
    folder, runs = made_up.budget_sweep(tmp_path)
    stopped, ended = (publishing.sweep_views(folder, runs, state)[0].note for state in ("interrupted", "complete"))
    assert stopped.startswith("The sweep was stopped")
    assert ("report.html" in stopped, "report.html" in ended) == (False, True)
