"""Turning the classes and functions of a notebook or a script into text that a recipe can hold.

sortsweep never unpickles anything, so a live object becomes the source of one self-contained module:

- `factories` turns the arguments `task=` and `model=` into a recipe's keys.
- `module_writer` follows the global names that they use, and writes one statement for each.
- `sources` finds the text of a class or a function, and `definitions` adapts that text to the live object.
- `values` writes data as expressions, and `imports` finds out how an object can be imported.
"""
