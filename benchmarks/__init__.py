"""Measurements behind docs/performance.md and docs/results.md. Run each as `python -m benchmarks.NAME`."""
