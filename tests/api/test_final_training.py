"""What a final training says for a task that is not sorting."""

from support import ROOT, Heard

import sortsweep


def test_a_model_that_does_not_sort_is_offered_only_what_applies(runs):
    source = ROOT / "search_spaces/parity.py"
    recipe = {
        "task": {
            "factory": f"{source}:Parity",
            "args": {"length": 4, "bits": 2},
            "dials": {"bias": {"easy": 1.0, "target": 0.5}},
        },
        "model": {"factory": f"{source}:network", "args": {"length": 4, "width": 4}},
        "training": {"batch_size": 8},
        "curriculum": {"windows": 1, "total_steps": 2},
        "evaluation": {"validation": 20, "test": 20, "per_pixel": 1},
    }
    listener = Heard()
    result = sortsweep.train(recipe, runs=runs, listener=listener)
    assert not result["sorts"]
    assert result["needs_allow_factory"] == ["evaluate", "load_model"]
    assert "window 1: bias = 0.5, window accuracy " in listener.text
