"""Before training, makes a few updates with a user's modules or subclass, and then resumes."""

import io
import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from learners.acceleration.python_state import differing, users_values
from learners.actor_critic import ActorCritic
from learners.interface import DEMOS, Batch, UnusablePartError
from learners.networks.batch_norm import NormalizedDense
from learners.optim import Adam


def rehearse(make: Callable[[int], ActorCritic], batch: Batch, may_draw: bool) -> None:
    """`make` builds the learner from a seed. The batch's values do not matter."""
    learner = make(0)
    if not type(learner).step.__module__.startswith("learners."):
        stored_and_read(learner.state_dict())
        return  # a step of the user's own may train in any way, and is compiled only if it can be
    _require_all_trained(learner)
    _require_results(make(0), batch)
    before = _generators()
    for _ in range(learner.settings.policy_delay):
        metrics = learner.update(batch)
    if learner.settings.bc_weight and DEMOS in batch and "bc_loss" not in metrics:
        raise UnusablePartError(
            "its actor's loss leaves out algo.bc_weight. Build on the loss and the metrics of "
            "super().compute_actor_loss, or set algo.bc_weight=0"
        )
    layers = (one for one in learner.critic.modules() if isinstance(one, NormalizedDense))
    if any(layer.variance.eq(1).all() for layer in layers):
        raise UnusablePartError(
            "its critics' loss leaves out the statistics of algo.batch_norm. Build on "
            "super().compute_critic_loss, or set algo.batch_norm=false"
        )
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


def _require_all_trained(learner: ActorCritic) -> None:
    optimizers = [module for module in learner.modules() if isinstance(module, Adam)]
    trained = {id(parameter) for optimizer in optimizers for parameter in optimizer.trained}
    for name, parameter in learner.named_parameters():
        if parameter.requires_grad and id(parameter) not in trained:
            raise UnusablePartError(
                f"nothing trains its parameter {name}. Put it into algo.network or algo.encoder, "
                "or freeze it with requires_grad_(False)"
            )


def _require_results(learner: Any, batch: Batch) -> None:
    """Call the `compute_` methods alone. In a step, a wrong result fails far from its cause."""
    if not hasattr(learner, "compute_target"):
        return
    learner.begin_update()
    batch = learner.with_noise(batch)
    given = batch, *learner.states(batch)
    with torch.no_grad():
        target = learner.compute_target(*given)
    shape = (len(batch["rewards"]), *filter(None, [learner.settings.atoms]))
    if target is None or (torch.is_tensor(target) and target.shape[-len(shape) :] != shape):
        raise UnusablePartError(
            f"its compute_target gives {_described(target)}, and must give the shape {list(shape)}"
        )
    for name, more in (("compute_critic_loss", [target]), ("compute_actor_loss", [])):
        match getattr(learner, name)(*given, *more):
            case (torch.Tensor() as loss, dict()) if loss.numel() != 1:
                problem = f"a loss that is {_described(loss)}. Take the mean"
            case (torch.Tensor() as loss, dict()) if not loss.requires_grad:
                problem = "a loss without a gradient. Leave out detach() and torch.no_grad()"
            case (torch.Tensor(), dict()):
                continue
            case other:
                problem = f"{_described(other)}. Return the loss and a dict of metrics"
        raise UnusablePartError(f"its {name} gives {problem}")


def _described(value: Any) -> str:
    if torch.is_tensor(value):
        return f"a tensor of the shape {list(value.shape)}"
    return "nothing" if value is None else f"a {type(value).__name__}"


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
