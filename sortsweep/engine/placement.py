"""What each trial gets, and how many trials the cluster holds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sortsweep.config.schema import Resources
from sortsweep.errors import BadInput

MAX_TRIALS_A_GPU = 4
Node = Mapping[str, float]


@dataclass(frozen=True)
class Placement:
    cpus: float
    gpus: float

    def slots(self, nodes: Sequence[Node]) -> int:
        return sum(self._slots_on(node) for node in nodes)

    def _slots_on(self, node: Node) -> int:
        by_cpu = math.floor(node.get("CPU", 0) / self.cpus + 1e-9)
        return min(by_cpu, int(node.get("GPU", 0)) * math.floor(1 / self.gpus + 1e-9)) if self.gpus else by_cpu


def place(resources: Resources, nodes: Sequence[Node], small: bool) -> Placement:
    """`gpus: auto` is a whole GPU, or for `small` models a share, as far as there are cores to feed it."""
    gpus = resources.gpus
    if gpus == "auto":
        fed = [node.get("CPU", 0) / resources.cpus // node["GPU"] for node in nodes if node.get("GPU")]
        sharers = max(1, min(MAX_TRIALS_A_GPU, *fed)) if fed and small else 1
        gpus = math.floor(1e4 / sharers) / 1e4 if fed else 0  # Ray counts in ten-thousandths
    placement = Placement(resources.cpus, gpus)
    if not placement.slots(nodes):
        have = ", ".join(
            dict.fromkeys(f"{node.get('CPU', 0):g} CPUs and {node.get('GPU', 0):g} GPUs" for node in nodes)
        )
        raise BadInput(
            f"sweep.resources: a trial needs {placement.cpus:g} CPUs and {placement.gpus:g} GPUs, but no node has "
            f"them (nodes have {have}). Lower them, for example with --set sweep.resources.gpus=auto"
        )
    return placement
