"""The measurements behind docs/performance.md and docs/results.md. Run each as `python -m benchmarks.NAME`.

`audit`, `common`, `methods` and `textbook` are not benchmarks. They hold code that the benchmarks and the tests share.
"""
