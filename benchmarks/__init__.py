"""Measurements behind the figures in docs/. Run them from the root, as `python -m benchmarks.X`."""
