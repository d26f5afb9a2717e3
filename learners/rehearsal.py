"""Before training, makes a few updates with a user's modules or subclass, and then resumes."""

import io
import pickle
import random
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from learners.acceleration.python_state import differing, users_values
from learners.actor_critic import ActorCritic
from learners.interface import Batch, UnusablePartError
from learners.losses.terms import require_terms
from learners.noise import with_rows


def rehearse(make: Callable[[int], ActorCritic], batch: Batch, may_draw: bool) -> None:
    """`make` builds the learner from a seed. The batch's values do not matter."""
    learner = make(0)
    if type(learner).step is not ActorCritic.step:
        stored_and_read(learner.state_dict())
        return  # a step of the user's own may train in any way, and is compiled only if it can be
    _require_results(make(0), batch)
    before = _generators()
    for _ in range(learner.settings.policy_delay):
        metrics = learner.update(batch)
    require_terms(learner.settings, batch, metrics)
    learner.critic.require_fitted_by_batch()
    if _generators() != before and not may_draw:
        raise UnusablePartError(
            "it draws random numbers inside the step, as dropout does too, so it could neither be "
            'compiled nor resumed exactly. Take them from batch["noise"] in a subclass (see '
            "docs/extending.md), or set compile=false to run it as it is"
        )
    resumed = make(1)
    resumed.load_state_dict(stored_and_read(learner.state_dict()))
    if lost := differing(*(users_values(one, buffers=True) for one in (learner, resumed))):
        raise UnusablePartError(
            f"a checkpoint would lose {', '.join(lost[:3])}. Keep a value in a persistent buffer "
            "(register_buffer) or in a local variable, and layers in a torch.nn.ModuleList"
        )


def stored_and_read(state: Any) -> Any:
    """Found now, and not when the first checkpoint turns out to be unreadable."""
    file = io.BytesIO()
    try:
        torch.save(state, file)
        return torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise UnusablePartError(
            "its state_dict() must hold only tensors and plain data; turn NumPy values and other "
            "objects into those"
        ) from None


def _require_results(learner: ActorCritic, batch: Batch) -> None:
    """Call the methods one by one. In a step, a wrong result fails far from its cause."""
    learner.begin_update()
    batch = with_rows(learner.with_noise(batch), partial(_augmented, learner))
    given = batch, *learner.states(batch)
    with torch.no_grad():
        target = learner.compute_target(*given)
    shape = (len(batch["rewards"]), *filter(None, [learner.settings.atoms]))
    if target is None or (torch.is_tensor(target) and target.shape[-len(shape) :] != shape):
        raise UnusablePartError(
            f"its compute_target gives {_described(target)}, and must give the shape {list(shape)}"
        )
    losses = []
    for name, more in (("compute_critic_loss", [target]), ("compute_actor_loss", [])):
        match getattr(learner, name)(*given, *more):
            case (torch.Tensor() as loss, dict()) if loss.numel() != 1:
                problem = f"a loss that is {_described(loss)}. Take the mean"
            case (torch.Tensor() as loss, dict()) if not loss.requires_grad:
                problem = "a loss without a gradient. Leave out detach() and torch.no_grad()"
            case (torch.Tensor() as loss, dict()):
                losses.append(loss)
                continue
            case other:
                problem = f"{_described(other)}. Return the loss and a dict of metrics"
        raise UnusablePartError(f"its {name} gives {problem}")
    _require_all_reached(learner, losses)


def _augmented(learner: ActorCritic, rows: Batch) -> Batch:
    result = learner.augment(dict(rows))
    if not isinstance(result, Mapping) or rows.keys() - result.keys():
        raise UnusablePartError(f"its augment must return a dict with the keys {sorted(rows)}")
    counts = {
        name: min(map(len, column.values())) if isinstance(column, Mapping) else len(column)
        for name, column in result.items()
    }
    if len(set(counts.values())) > 1 or counts["rewards"] < len(rows["rewards"]):
        raise UnusablePartError(
            f"its augment gives the rows {counts}. Keep the {len(rows['rewards'])} that it gets "
            "first, and add as many to each column"
        )
    return result


def _require_all_reached(learner: ActorCritic, losses: list[torch.Tensor]) -> None:
    """Of the parameters that a subclass added, which both optimisers hold."""
    optimizers = learner.critic_optimizer, learner.actor_optimizer
    added = set.intersection(*({id(one) for one in each.trained} for each in optimizers))
    for name, parameter in learner.named_parameters():
        if id(parameter) in added and torch.autograd.grad(
            losses, parameter, allow_unused=True, retain_graph=True
        ) == (None,):
            raise UnusablePartError(
                f"nothing trains its parameter {name}. Use it in compute_critic_loss or "
                "compute_actor_loss, or freeze it with requires_grad_(False)"
            )


def _described(value: Any) -> str:
    if torch.is_tensor(value):
        return f"a tensor of the shape {list(value.shape)}"
    return "nothing" if value is None else f"a {type(value).__name__}"


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
