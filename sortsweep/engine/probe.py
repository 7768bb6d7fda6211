"""Ask each node what a job could really use there. Ray knows only what it detected or was told."""

import importlib.metadata
import socket
import sys
from typing import Any

import joblib
import psutil

from sortsweep import __version__
from sortsweep.errors import SortsweepError
from sortsweep.store.version import code_version
from sortsweep.utils.machines import Machine


def usable_cores() -> int:
    """Return how many cores this process may use, given its CPU affinity and its cgroup's quota."""
    return int(joblib.cpu_count())


def versions() -> dict[str, str]:
    """Return the versions that must be equal wherever a sweep's jobs run. This does not import torch."""
    return {
        "sortsweep": f"{__version__} (training code {code_version()})",
        "torch": importlib.metadata.version("torch"),
    }


def probe(look_for_gpus: bool) -> Machine:
    """Describe the machine on which this process runs. Only looking for GPUs imports torch."""
    usable_gpus = []
    fault = None
    if look_for_gpus:
        from sortsweep.utils.devices import gpus

        try:
            usable_gpus = gpus()
        except SortsweepError as error:
            fault = str(error)
    return {
        "host": socket.gethostname(),
        "platform": sys.platform,
        "cores": usable_cores(),
        "memory": psutil.virtual_memory().total,
        "gpus": usable_gpus,
        "fault": fault,
        "versions": versions(),
    }


def probe_nodes(nodes: dict[str, dict[str, float]], look_for_gpus: bool) -> dict[str, Machine]:
    """Run `probe` on each node. `nodes` has the resources that Ray offers; it and the result are keyed by node id."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Ray sends a nested function by value, whereas a node would have to import one from the top of this module.
    def probe_or_explain(with_gpus: bool) -> Any:
        try:
            # Naming `probe` directly would make Ray import this module before the function can catch the error.
            return importlib.import_module("sortsweep.engine.probe").probe(with_gpus)
        except ImportError as error:
            return f"the worker on {socket.gethostname()} has no sortsweep, or another version of it ({error})"

    gpu_probe = ray.remote(
        # A process that has started CUDA holds memory on the GPU, so it must end after this one call.
        max_calls=1,
        # The probe reserves no GPU, and Ray could otherwise hide the GPUs from it.
        runtime_env={"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}},
    )(probe_or_explain)
    cpu_probe = ray.remote(probe_or_explain)

    calls = []
    for node_id, offer in nodes.items():
        with_gpus = look_for_gpus and "GPU" in offer
        task = gpu_probe if with_gpus else cpu_probe
        on_this_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
        calls.append(task.options(num_cpus=0, scheduling_strategy=on_this_node).remote(with_gpus))

    answers = dict(zip(nodes, ray.get(calls), strict=True))
    for answer in answers.values():
        if isinstance(answer, str):
            raise SortsweepError(f"{answer}. Install the same one on every node")
    return answers
