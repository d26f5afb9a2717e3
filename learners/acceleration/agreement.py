"""Whether a runner does what plain updates do."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from learners.acceleration.graph import (
    Runner,
    Steppable,
    batch_like,
    batch_tensors,
    run_eagerly,
    state_tensors,
)
from learners.acceleration.torch_private import copy_all
from learners.interface import Batch, Metrics

TOLERANCE = 0.05  # finds a broken runner, and allows for rounding
BF16_SHARE = 2**-10  # of Q: the root mean square of what bf16 rounds off, with a margin
SURPRISE = 20
# Adam's first steps have one size whatever the gradient's, so rounding reverses some of them.
MOVE_TOLERANCE = 0.5


class DisagreementError(RuntimeError):
    pass


def require_agreement(learner: Steppable, runner: Runner, batches: Batch) -> None:
    """One update of each kind, in all that it does, and then the beginning of the whole block."""
    plain = partial(run_eagerly, learner)
    single = dict(batch_like(batches, [tensor[:1] for tensor in batch_tensors(batches)]))
    # A fused step keeps float32 where the plain one rounds to bf16, and that grows with Q.
    q = _trial(learner, plain, single, 0)[0].get("q") if learner.settings.bf16 else None
    rounding = 0.0 if q is None else BF16_SHARE * float(q.abs())
    # A trained critic's gradient would be mostly that rounding, so it is given something to learn.
    single["rewards"] = single["rewards"] + SURPRISE * rounding
    trials: list[tuple[Batch, int]] = [(single, n) for n in {0, learner.settings.policy_delay - 1}]
    for block, done in [*trials, (batches, learner.updates)]:
        metrics, moves = _trial(learner, runner, block, done)
        plain_metrics, plain_moves = _trial(learner, plain, block, done)
        for name, expected in plain_metrics.items():
            allowed = rounding + TOLERANCE * (1 + _rms(expected[0]))
            if not _rms(metrics[name][0] - expected[0]) <= allowed:
                raise DisagreementError(f"its {name} differs from the plain update's")
        for name, expected in plain_moves.items():
            if block is single and not _moved_alike(moves[name], expected):
                raise DisagreementError(f"it does not change {name} as the plain update does")


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())


def _moved_alike(found: Tensor, expected: Tensor) -> bool:
    if len(expected) == 1:  # rounding alone can reverse a single number whose gradient is near zero
        return bool(found.any() == expected.any())
    return bool((found - expected).norm() <= MOVE_TOLERANCE * expected.norm())


def _trial(
    learner: Steppable, runner: Runner, batches: Batch, updates_done: int
) -> tuple[Metrics, dict[str, Tensor]]:
    """A block's metrics, and how it moved the learner's tensors, with a network's layers joined."""
    moves: dict[str, list[Tensor]] = defaultdict(list)
    with undone(learner) as before:
        learner.updates = updates_done
        metrics = runner(batches, lambda: False)
        for (name, tensor), old in zip(learner.tensors().items(), before, strict=True):
            moves[re.sub(r"[._]\d.*", "", name)].append(
                (tensor.detach().float() - old.float()).flatten()
            )
    return metrics, {name: torch.cat(pieces) for name, pieces in moves.items()}


@contextmanager
def undone(learner: Steppable) -> Iterator[list[Tensor]]:
    """Warming up, tracing and checking really update the weights."""
    tensors, updates = state_tensors(learner), learner.updates
    before = [tensor.clone() for tensor in tensors]
    try:
        yield before
    finally:
        copy_all(tensors, before)
        learner.updates = updates
