"""`doctor`: check whether this machine is ready to train."""

import importlib.metadata
import platform

from sortsweep import __version__
from sortsweep.config.schema import Resources
from sortsweep.engine import cluster
from sortsweep.engine.placement import place
from sortsweep.errors import BadInput, describe
from sortsweep.listener import Listener
from sortsweep.results import DoctorResult
from sortsweep.sorting import checkup
from sortsweep.utils.devices import pick_device
from sortsweep.utils.process import restore_process_state


@restore_process_state()
def doctor(*, device: str | None = None, address: str | None = None, listener: Listener | None = None) -> DoctorResult:
    """Check that Ray can place jobs as `tune` would, and that training works on this machine.

    A check that fails is reported in the result, and does not raise an error.

    Args:
        device: The device to check: `auto`, `cpu`, `cuda` or `cuda:N`. The default is CUDA if there is a GPU.
        address: The `HOST:PORT` of a Ray cluster to join. The default is `RAY_ADDRESS`, or else a private cluster.
        listener: Receives messages. By default, they go to the `sortsweep` logger.

    Returns:
        The `checks`, and `ok`, which says whether all of them passed. The result also has the libraries' `versions`,
        the cluster's `machines`, the `placements` of a small and a large model, and the times of `steps`
        if training works.

    Raises:
        BadInput: `device` or `address` is invalid.
    """
    listener = listener or Listener()
    versions = {"sortsweep": __version__, "python": platform.python_version()}
    result = DoctorResult(ok=False, device=None, versions=versions, machines=[], placements=[], checks=[], steps=[])
    _check_libraries(result)
    _check_device(result, device)

    address = cluster.resolve_address(address, listener.warn)
    if "ray" in versions:
        listener.say("Asking Ray about its nodes...")
        _check_ray(result, Resources(gpus=0 if device == "cpu" else "auto"), address)

    if result["device"]:
        listener.say(f"Training on {result['device']}...")
        training_checks = list(checkup.checks(result["device"]))
        result["checks"] += training_checks
        if all(check["ok"] for check in training_checks):
            result["steps"] += checkup.step_times(result["device"])
    result["ok"] = all(check["ok"] for check in result["checks"])
    return result


def _check_libraries(result: DoctorResult) -> None:
    """Add the libraries' versions to the result, and a failed check for any that are missing."""
    missing = []
    for name in ("torch", "ray", "optuna", "mlflow"):
        try:
            result["versions"][name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            missing.append(name)
    if missing:
        finding = f"a sweep needs {', '.join(missing)}. Install sortsweep again, with its dependencies"
        result["checks"].append({"name": "libraries", "ok": False, "finding": finding})


def _check_device(result: DoctorResult, device: str | None) -> None:
    """Set the result's `device`, or add a failed check if the device does not work."""
    try:
        result["device"] = str(pick_device(device))
    except BadInput:
        raise  # A wrong argument is not a fault of the machine.
    except Exception as error:
        result["checks"].append({"name": "device", "ok": False, "finding": describe(error)})


def _check_ray(result: DoctorResult, resources: Resources, address: str | None) -> None:
    """Add the check of Ray to the result, with as many `machines` and `placements` as could be found."""
    try:
        with cluster.connect(address):
            nodes, machines = cluster.survey(resources)
        result["machines"] += machines.values()
        for model in ("small", "paper"):
            placement = place(resources, nodes, machines, small=model == "small")
            result["placements"].append(
                {
                    "model": model,
                    "device": placement.device,
                    "cpus": placement.cpus,
                    "gpus": placement.gpus,
                    "slots": placement.slots(nodes),
                }
            )
        # The notes are about the nodes, so they are the same for both models.
        finding = " ".join(["every node answers.", *placement.notes])
        result["checks"].append({"name": "ray", "ok": True, "finding": finding})
    except Exception as error:
        result["checks"].append({"name": "ray", "ok": False, "finding": describe(error)})
