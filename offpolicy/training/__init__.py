"""A run: its loop, its collectors, evaluation, checkpoints and monitoring."""
