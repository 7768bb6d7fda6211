"""The file format: its keys, how a file is loaded, and what a recipe's schedule is. This folder imports no torch.

Start with `schema.py`, which declares every key, and `loading.py`, which turns a file into a search space.
"""
