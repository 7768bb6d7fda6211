"""Which resources a job gets, on clusters that are only described."""

import pytest

from sortsweep.config.schema import Resources
from sortsweep.engine.placement import NoRoom, place
from sortsweep.errors import SortsweepError


def node(
    cpus,
    offered=0,
    usable=None,
    cores=None,
    torch="2.13.0",
    fault=None,
    mps=False,
    gib=16,
    exclusive=False,
    platform="linux",
):
    """Return what Ray offers on a node, and what the probe finds there. `offered` and `usable` count GPUs."""
    offer = {"CPU": cpus}
    if offered:
        offer["GPU"] = offered
    if usable is None:
        usable = offered
    machine = {
        "host": f"{cpus}-core",
        "platform": platform,
        "cores": cores or cpus,
        "gpus": [{"name": "a GPU", "memory": gib * 2**30, "mps": mps, "exclusive": exclusive}] * usable,
        "fault": fault,
        "versions": {"torch": torch},
    }
    return offer, machine


def placed(*nodes, small=True, **resources):
    """Return the number of slots on these nodes, the placement in words, and any notes."""
    offers = {str(index): offer for index, (offer, _) in enumerate(nodes)}
    machines = {str(index): machine for index, (_, machine) in enumerate(nodes)}
    placement = place(Resources(**resources), offers, machines, small)
    return placement.slots(offers), str(placement), *placement.notes


def test_small_models_share_a_gpu_and_large_ones_get_their_own():
    assert placed(node(16, 2)) == (8, "0.25 GPU each")
    assert placed(node(16, 2), small=False) == (2, "1 GPU each")
    assert placed(node(3, 1)) == (3, "0.3333 GPU each")
    assert placed(node(2)) == (2, "on the CPU")


def test_more_small_models_share_a_gpu_under_mps():
    assert placed(node(32, 1, gib=80)) == (4, "0.25 GPU each")
    assert placed(node(32, 1, gib=80, mps=True)) == (16, "0.0625 GPU each")
    assert placed(node(32, 1, gib=80, mps=True), small=False) == (1, "1 GPU each")
    assert placed(node(7, 1, gib=80, mps=True)) == (7, "0.1428 GPU each")
    assert placed(node(32, 1, gib=12, mps=True)) == (8, "0.125 GPU each")
    assert placed(node(32, 1, gib=80, mps=True), node(32, 1, gib=80)) == (8, "0.25 GPU each")


def test_only_usable_cores_count():
    assert placed(node(64, cores=3)) == (3, "on the CPU")
    assert placed(node(64, 1, cores=2)) == (2, "0.5 GPU each")


def test_a_gpu_in_exclusive_process_mode_takes_one_job_unless_mps_runs():
    assert placed(node(16, 2, exclusive=True)) == (2, "1 GPU each")
    assert placed(node(16, 2, exclusive=True), gpus=0.5) == (2, "1 GPU each")
    assert placed(node(16, 2, exclusive=True), gpus=0) == (16, "on the CPU")
    assert placed(node(16, 2, exclusive=True, mps=True)) == (16, "0.125 GPU each")


def test_a_gpu_that_torch_does_not_see_gives_a_warning_except_on_a_mac():
    assert placed(node(8, 1, usable=0, platform="darwin")) == (8, "on the CPU")
    slots, where, note = placed(node(8, 1, usable=0))
    assert (slots, where) == (8, "on the CPU")
    assert "has no CUDA device" in note


def test_a_head_without_a_gpu_may_have_another_torch():
    assert placed(node(4, torch="2.13.0+cpu"), node(8, 1), small=False) == (1, "1 GPU each")
    with pytest.raises(SortsweepError, match=r"8-core has torch 2\.13\.0, but 4-core has 2\.13\.0\+cpu"):
        placed(node(4, torch="2.13.0+cpu"), node(8, 1), gpus=0)


def test_a_gpu_that_cannot_be_used_stops_the_sweep():
    with pytest.raises(SortsweepError, match="on 8-core, the driver is too old"):
        placed(node(8, 1, usable=0, fault="the driver is too old"))
    with pytest.raises(NoRoom):
        placed(node(8), gpus=1)
