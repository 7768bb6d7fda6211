"""Runs, images and the UI, in MLflow."""
