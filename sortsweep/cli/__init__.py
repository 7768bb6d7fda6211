"""Thin commands, and how progress and results are shown."""
