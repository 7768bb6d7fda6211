from sortsweep.config.schema import Resources
from sortsweep.engine.placement import place


def test_automatic_gpus():
    box = [{"CPU": 16, "GPU": 2}]
    assert [place(Resources(), box, small).slots(box) for small in (True, False)] == [8, 2]
    assert place(Resources(), [{"CPU": 3, "GPU": 1}], True).slots([{"CPU": 3, "GPU": 1}]) == 3
    assert place(Resources(), [{"CPU": 2}], True).gpus == 0
