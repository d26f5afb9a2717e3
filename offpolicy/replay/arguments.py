"""Checks of the buffers' plain arguments."""

from typing import Any

import numpy as np

INTEGER = (int, np.integer)


def check_count(name: str, value: Any) -> int:
    whole = isinstance(value, INTEGER) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} is {value!r}; it must be a whole number of at least 1")
    return int(value)


def check_sampling(
    batch_size: int,
    n_step: int,
    gamma: float | None,
    beta: float,
    hindsight: float,
    compute_reward: object,
    compute_terminated: object,
) -> None:
    for name, count in (("batch_size", batch_size), ("n_step", n_step)):
        if not isinstance(count, INTEGER) or count < 1:
            raise ValueError(f"{name} is {count!r}; it must be an integer of at least 1")
    if n_step > 1 and gamma is None:
        raise ValueError(f"n_step is {n_step}, so gamma is needed to sum the rewards")
    for name, share in (("gamma", gamma or 0.0), ("beta", beta), ("hindsight", hindsight)):
        if not 0 <= share <= 1:
            raise ValueError(f"{name} is {share}; it must lie between 0 and 1")
    if hindsight and not callable(compute_reward):
        raise ValueError("hindsight needs compute_reward, such as env.unwrapped.compute_reward")
    if not (compute_terminated is None or callable(compute_terminated)):
        raise ValueError("compute_terminated must be a function like compute_reward, or None")


def exponent_of(sampler: str, priority_exponent: float) -> float | None:
    if sampler not in ("uniform", "prioritized"):
        raise ValueError(f"sampler is {sampler!r}; use 'uniform' or 'prioritized'")
    if not 0 < priority_exponent <= 1:
        raise ValueError(f"priority_exponent is {priority_exponent}; use above 0, and at most 1")
    return float(priority_exponent) if sampler == "prioritized" else None


def checked_device(device: Any) -> str:
    if str(device) != "cpu":
        import torch

        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"device {device!r} cannot be used ({reason}); try 'cpu'") from None
    return str(device)
