"""`doctor`: is this machine ready?"""

import importlib.metadata
import platform

from sortsweep import __version__
from sortsweep.config.schema import Resources
from sortsweep.engine import cluster
from sortsweep.engine.placement import place
from sortsweep.errors import BadInput, describe
from sortsweep.listener import Listener
from sortsweep.results import DoctorResult
from sortsweep.training import checkup
from sortsweep.training.runtime import pick_device
from sortsweep.utils.process import restore_process_state


@restore_process_state()
def doctor(*, device: str | None = None, address: str | None = None, listener: Listener | None = None) -> DoctorResult:
    """Place trials as `tune` would, and check training on this machine's `device`. `ok` says whether all holds."""
    listener = listener or Listener()
    libraries = {name: importlib.metadata.version(name) for name in ("torch", "ray", "optuna", "mlflow")}
    versions = {"sortsweep": __version__, "python": platform.python_version(), **libraries}
    result = DoctorResult(ok=False, device=None, versions=versions, machines=[], placements=[], checks=[], steps=[])
    try:
        result["device"] = str(pick_device(device))
    except BadInput:
        raise
    except Exception as error:
        result["checks"].append({"name": "device", "ok": False, "finding": describe(error)})
    listener.say("Asking Ray...")
    _place(result, Resources(gpus=0 if device == "cpu" else "auto"), cluster.resolve_address(address, listener.warn))
    if result["device"]:
        listener.say(f"Training on {result['device']}...")
        result["checks"] += checkup.checks(result["device"])
    result["ok"] = all(check["ok"] for check in result["checks"])
    if result["ok"]:
        result["steps"] += checkup.step_times(result["device"])
    return result


def _place(result: DoctorResult, resources: Resources, address: str | None) -> None:
    try:
        with cluster.connect(address):
            nodes, machines = cluster.survey(resources)
        result["machines"] += machines.values()
        for model in ("small", "paper"):
            found = place(resources, nodes, machines, small=model == "small")
            result["placements"].append(
                dict(model=model, device=found.device, cpus=found.cpus, gpus=found.gpus, slots=found.slots(nodes))
            )
        result["checks"].append({"name": "ray", "ok": True, "finding": " ".join(["every node answers.", *found.notes])})
    except Exception as error:
        result["checks"].append({"name": "ray", "ok": False, "finding": describe(error)})
