"""The display that Jupyter shows, as a real IPython shell publishes it."""

import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sortsweep.api.in_notebook import shown_in_notebook
from sortsweep.api.notebook_progress import NotebookListener
from sortsweep.listener import Listener

interactiveshell = pytest.importorskip("IPython.core.interactiveshell")
from IPython.utils.capture import capture_output  # noqa: E402
from traitlets.config import Config  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def shell(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
        patch.setattr(sys, "path", list(sys.path))
        config = Config({"HistoryManager": {"enabled": False}})
        folder = str(tmp_path_factory.mktemp("ipython"))
        yield interactiveshell.InteractiveShell.instance(config=config, ipython_dir=folder)
        interactiveshell.InteractiveShell.clear_instance()


def test_one_display_shows_everything_with_the_users_text_escaped():
    running = {"name": "<i>", "window": 2, "windows": 3, "dials": {"digits": 4}, "metric": "<b>", "score": 0.5}
    leader = {
        "number": 7,
        "name": "trial 7",
        "objective": "min:<b>",
        "metrics": {"<b>": 0.25, "flops": 1000},
        "params": {"model.args.kind": "<u>"},
        "schedule": "digits 1 in 1 step",
        "seeds": [{"seed": 0, "state": "complete", "metrics": {"<b>": 0.25, "flops": 1000}}],
        "fresh": None,
        "state": "complete",
        "reason": None,
        "unfinished": False,
        "windows_trained": 1,
        "windows_reused": 0,
        "windows_planned": 1,
    }
    with capture_output() as captured:
        listener = NotebookListener()
        listener.warn("<script>")
        listener.running([running])
        listener.activity("compiling the model")
        listener.progress("<s>: 1 of 2 trials", 0.5, [leader])
    final = captured.outputs[-1].data
    # The bar and the tables' rules are left out.
    lines = [" ".join(re.sub("[\u2500-\u257f]", " ", line).split()) for line in final["text/plain"].splitlines()]
    assert [line for line in lines if line] == [
        "warning: <script>",
        "<s>: 1 of 2 trials, 50%, compiling the model",
        "running window digits target <b> so far",
        "<i> 2/3 4 0.5000",
        "best trials <b> seeds FLOPs",
        "7 0.2500 1 1.0e+03",
    ]
    assert not any(tag in final["text/html"] for tag in ("<script>", "<s>", "<b>", "<i>", "<u>"))
    assert len({output.transient["display_id"] for output in captured.outputs}) == 1


def test_progress_from_many_threads_is_throttled_and_the_closing_lines_replace_it():
    with capture_output() as captured, ThreadPoolExecutor(4) as pool:
        listener = NotebookListener()
        list(pool.map(lambda step: listener.progress("working", step / 1000), range(1000)))
        listener.progress("working", 1)
        listener.close(has_finished=True, lines=["Verdict"])
    assert len(captured.outputs) < 20
    assert "working, " in captured.outputs[1].data["text/plain"]
    assert captured.outputs[-1].data["text/plain"] == "Verdict"


def test_logs_go_to_the_file_only_while_the_command_runs(tmp_path):
    with capture_output() as captured:
        listener = NotebookListener()
        listener.log_to(tmp_path / "sweep.log")
        handler = logging.StreamHandler()
        handler.emit(logging.makeLogRecord({"msg": "during"}))
        listener.close(has_finished=False)
        handler.emit(logging.makeLogRecord({"msg": "after"}))
    assert (tmp_path / "sweep.log").read_text() == "during\n"
    assert captured.stderr == "after\n"
    assert "sweep.log" in captured.outputs[-1].data["text/plain"]


def test_only_a_kernel_without_a_listener_gets_the_display(shell, monkeypatch):
    command = shown_in_notebook()(lambda listener=None: listener)
    assert command() is None
    monkeypatch.setattr(shell, "kernel", object(), raising=False)
    assert isinstance(command(), NotebookListener)
    given = Listener()
    assert command(listener=given) is given
