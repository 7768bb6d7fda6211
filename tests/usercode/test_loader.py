"""Loading the code that a recipe holds as text."""

import gc
import sys

from sortsweep.config.user_code import UserCode
from sortsweep.usercode.loader import load_function


def test_code_loads_while_other_modules_are_being_imported(monkeypatch):
    # MLflow is imported in another thread, which may run whenever the collector does.
    def import_another(phase, info):
        monkeypatch.setitem(sys.modules, f"made_up_{len(sys.modules)}", sys)

    code = UserCode("model.factory", "own.py:build", "build = lambda: 7", {})
    gc.callbacks.append(import_another)
    try:
        with load_function(code) as build:
            assert build() == 7
    finally:
        gc.callbacks.remove(import_another)
