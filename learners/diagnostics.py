"""Figures that say why a learner does not learn. They are taken beside the step, now and then."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from learners.actor_critic import ActorCritic
from learners.interface import Batch
from learners.optim import Adam

DORMANT = 0.025  # of its layer's mean activity (Sokar et al. 2023, arXiv:2302.12902)
SATURATED = 0.99
SQUARES_DECAY = 0.999  # Adam's
ACTIVATIONS = (nn.ReLU, nn.SiLU, nn.ELU, nn.GELU, nn.LeakyReLU, nn.Mish)


def health(learner: ActorCritic, batch: Batch) -> dict[str, float]:
    dormant: list[Tensor] = []

    def note_activity(_: nn.Module, __: object, output: Tensor) -> None:
        activity = output.float().abs().mean(-2)
        dormant.append((activity <= DORMANT * activity.mean(-1, keepdim=True)).flatten())

    layers = (*learner.actor.mlp.modules(), *learner.critic.mlp.modules())
    hooks = [x.register_forward_hook(note_activity) for x in layers if isinstance(x, ACTIVATIONS)]
    try:
        with _only_looking(learner):
            state, _ = learner.states(batch)
            moves = learner.distribution.moves(learner.actor(state.actor))
            learner.q_values(state, batch["actions"])
    finally:
        for hook in hooks:
            hook.remove()
    figures = {
        "actor_grad_norm": _gradient_norm(learner.actor_optimizer),
        "critic_grad_norm": _gradient_norm(learner.critic_optimizer),
        "saturated_actions": moves.abs() > SATURATED if moves.numel() else None,
        "dormant_units": torch.cat(dormant) if dormant else None,
    }
    return {name: float(x.float().mean()) for name, x in figures.items() if x is not None}


def expected_returns(learner: ActorCritic, starts: Batch, horizons: Tensor, batch: Batch) -> Tensor:
    """The critics' values of the policy's own actions, in the env's units and without entropy.

    `horizons` are the sums of each episode's discounts, and `batch` tells the usual entropy.
    """
    with _only_looking(learner):
        state, _ = learner.states({**starts, **{f"next_{side}": x for side, x in starts.items()}})
        q = learner.q_values(state, learner.policy_actions(state)).mean(0)
        usual = learner.with_noise(batch)
        q = q - learner.bonus(usual, learner.states(usual)[1]) * (horizons - 1)
    return q if learner.values.normalizer is None else q / learner.values.normalizer.scale


def _gradient_norm(optimizer: Adam) -> Tensor | None:
    """Adam has the mean square of each gradient anyway, so the step pays nothing for this."""
    steps, *moments = optimizer.buffers()
    if not steps:
        return None
    return (torch.stack([x.sum() for x in moments[1::2]]).sum() / (1 - SQUARES_DECAY**steps)).sqrt()


@contextmanager
def _only_looking(learner: ActorCritic) -> Iterator[None]:
    """A user's layers must neither keep statistics of this nor draw for it."""
    training = [one for one in learner.modules() if one.training] if learner.has_users_code else []
    for module in training:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True
