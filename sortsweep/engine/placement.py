"""What each trial gets, and how many trials run at once. Imports no Ray."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from sortsweep.config.schema import Resources
from sortsweep.engine.job import require_versions
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.results import Machine

MAX_TRIALS_A_GPU = 4
Nodes = Mapping[str, Mapping[str, float]]
"""The resources that Ray offers, by node id."""


class NoRoom(BadInput):
    """No node can hold a trial."""


@dataclass(frozen=True)
class Placement:
    cpus: float
    gpus: float
    device: str = "cpu"
    versions: dict[str, str] = field(default_factory=dict)
    """Of the nodes that were probed. One that joins later must have the same."""
    cores: dict[str, int] = field(default_factory=dict)
    """By node id. Ray may count cores that the node's processes cannot use."""
    notes: tuple[str, ...] = ()

    def slots(self, nodes: Nodes) -> int:
        return sum(self._slots_on(node, offer) for node, offer in nodes.items())

    def _slots_on(self, node: str, offer: Mapping[str, float]) -> int:
        usable = min(offer.get("CPU", 0), max(self.cores.get(node, math.inf), self.cpus))
        by_cpu = math.floor(usable / self.cpus + 1e-9)
        return min(by_cpu, int(offer.get("GPU", 0)) * math.floor(1 / self.gpus + 1e-9)) if self.gpus else by_cpu

    def __str__(self) -> str:
        return ", ".join([f"{self.gpus:g} GPU each"] * (self.gpus > 0) + ["on the CPU"] * (self.device == "cpu"))


def place(resources: Resources, nodes: Nodes, machines: Mapping[str, Machine], small: bool) -> Placement:
    """`gpus: auto` is a whole GPU, or for `small` models a share, as far as there are cores to feed it."""
    for machine in machines.values():
        if machine["fault"]:
            raise SortsweepError(f"on {machine['host']}, {machine['fault']}")
    cores, gpus = {node: machine["cores"] for node, machine in machines.items()}, resources.gpus
    if gpus == "auto":
        fed = [
            min(nodes[node].get("CPU", 0), cores[node]) / resources.cpus // nodes[node]["GPU"]
            for node, machine in machines.items()
            if machine["gpus"]
        ]
        sharers = max(1, min(MAX_TRIALS_A_GPU, *fed)) if fed and small else 1
        gpus = math.floor(1e4 / sharers) / 1e4 if fed else 0  # Ray counts in ten-thousandths
    sized = Placement(resources.cpus, gpus, cores=cores)
    hosts = [machine for node, machine in machines.items() if sized.slots({node: nodes[node]})]
    if not hosts:
        have = (f"{offer.get('CPU', 0):g} CPUs and {offer.get('GPU', 0):g} GPUs" for offer in nodes.values())
        raise NoRoom(
            f"sweep.resources: a trial needs {sized.cpus:g} CPUs and {gpus:g} GPUs, but no node has them "
            f"(nodes have {', '.join(dict.fromkeys(have))}). Change them in the search space, and run `tune` on it"
        )
    for machine in hosts:
        require_versions(machine["host"], machine["versions"], hosts[0]["versions"], hosts[0]["host"])
    device = "cuda" if gpus and any(machine["gpus"] for machine in hosts) else "cpu"
    notes = dict.fromkeys(
        f"Ray offers a GPU on {machine['host']}, but torch {machine['versions']['torch']} has no CUDA device there."
        for node, machine in machines.items()
        if resources.gpus != 0 and nodes[node].get("GPU") and not machine["gpus"]
    )
    return Placement(sized.cpus, gpus, device, hosts[0]["versions"], cores, tuple(notes))
