"""Choosing trials, recording their results in an Optuna study, and ranking them. Nothing here imports Ray."""
