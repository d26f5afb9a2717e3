"""Reads recorded steps, for `demos.path` and `replay.prefill`."""
