"""Trials: proposed by Optuna, run by Ray Tune, recorded by the driver."""
