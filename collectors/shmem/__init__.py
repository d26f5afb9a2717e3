"""A vector env whose envs live in worker processes."""
