"""The public functions, one in each file. The command of the same name calls the function and prints its result.

`sortsweep/__init__.py` imports each file on first use. To follow a trial through the package, start in `tune.py`.
"""
