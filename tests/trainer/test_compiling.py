"""What surrounds the compiling of a step. The compiler itself is replaced, since it takes a minute."""

import gc
import tempfile
import threading

import pytest
from support import tiny, trained

from sortsweep.loop import Observer
from sortsweep.trainer import compiling, step
from sortsweep.trainer.seeding import CPU
from sortsweep.utils import private_apis


@pytest.fixture(autouse=True)
def nothing_compiled(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(compiling, "_compiled_steps", set())
    monkeypatch.setattr(step, "_compiled_forward", lambda on_cuda: step._forward)


def activities(overrides):
    texts = []
    observer = Observer()
    observer.activity = texts.append
    trained(tiny({"training.compile": "always"} | overrides), observer=observer)
    return texts


def test_the_observer_hears_of_each_new_shape_once():
    assert activities({"training.compile": "never"}) == []
    assert activities({}) == ["compiling the model", ""]
    assert activities({"training.lr": 0.02, "seed": 1}) == []
    assert activities({"model.layers": 2}) == ["compiling the model", ""]
    assert activities({"training.batch_size": 8}) == ["compiling the model", ""]


def test_a_second_worker_waits_for_the_same_shape_only(monkeypatch):
    events = []
    is_waiting = threading.Event()
    monkeypatch.setattr(compiling, "_prepare_compiler", lambda device: is_waiting.set())

    def work(key):
        with compiling.first_step(key, CPU, activity=lambda text: None):
            events.append(key)

    second_worker = threading.Thread(target=work, args=["shape"])
    with compiling.first_step("shape", CPU, activity=lambda text: None):
        second_worker.start()
        assert is_waiting.wait(60)
        work("another shape")
        second_worker.join(0.2)
        events.append("compiled")
    second_worker.join()
    assert events == ["another shape", "compiled", "shape"]


def test_a_failed_compilation_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(compiling, "_prepare_compiler", lambda device: pytest.fail("the lock is still held"))
    texts = []
    for _ in range(2):
        with pytest.raises(OSError), compiling.first_step("shape", CPU, texts.append):
            raise OSError("no C++ compiler")
    assert texts == ["compiling the model", ""] * 2
    assert gc.isenabled()


def test_torch_knows_every_option():
    options = compiling._CPU_OPTIONS | compiling._CUDA_OPTIONS
    assert private_apis.known_compiler_options(options) == options
    assert private_apis.known_compiler_options({"no_such_option": 1}) == {}
