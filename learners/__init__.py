"""Batches to weights. Nothing here knows the buffer, an env or the logger."""
