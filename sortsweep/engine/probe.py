"""Asking each node what a trial could really use there. Ray knows only what it detected or was told."""

import importlib.metadata
import socket
from typing import Any

import joblib
import psutil

from sortsweep import __version__
from sortsweep.errors import SortsweepError
from sortsweep.results import Machine
from sortsweep.store.version import code_version


def usable_cores() -> int:
    """Within the CPU affinity and the cgroup's quota."""
    return int(joblib.cpu_count())


def versions() -> dict[str, str]:
    """What must be equal wherever a sweep's trials run. Imports no torch."""
    return {
        "sortsweep": f"{__version__} (training code {code_version()})",
        "torch": importlib.metadata.version("torch"),
    }


def probe(look_for_gpus: bool) -> Machine:
    found, fault = [], None
    if look_for_gpus:
        from sortsweep.training.runtime import gpus

        try:
            found = gpus()
        except SortsweepError as error:
            fault = str(error)
    return {
        "host": socket.gethostname(),
        "cores": usable_cores(),
        "memory": psutil.virtual_memory().total,
        "gpus": found,
        "fault": fault,
        "versions": versions(),
    }


def survey(nodes: dict[str, dict[str, float]], look_for_gpus: bool) -> dict[str, Machine]:
    """Of the nodes with these resources, by their ids."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def ask(gpus: bool) -> Any:  # nested, so that it travels by value
        try:
            return probe(gpus)
        except ImportError as error:
            return f"the worker on {socket.gethostname()} has no sortsweep, or another ({error})"

    # A process that has started CUDA holds memory on the GPU, so it ends at once.
    on_gpus = ray.remote(max_calls=1, runtime_env={"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}})
    tasks, calls = {True: on_gpus(ask), False: ray.remote(ask)}, []
    for node, resources in nodes.items():
        gpus, place = look_for_gpus and "GPU" in resources, NodeAffinitySchedulingStrategy(node, soft=False)
        calls.append(tasks[gpus].options(num_cpus=0, scheduling_strategy=place).remote(gpus))
    answers = dict(zip(nodes, ray.get(calls), strict=True))
    for answer in answers.values():
        if isinstance(answer, str):
            raise SortsweepError(f"{answer}. Install the same one on every node")
    return answers
