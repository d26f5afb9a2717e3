"""Runs a learner of the user's own, which has only the four methods of the contract."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from learners.blocks import as_metrics, unstack, update_each
from learners.interface import Batch, Metrics, RunnerPlan, Spaces
from learners.rehearsal import stored_and_read
from learners.settings import Settings


class CustomLearner:
    """Adds what a run needs around it: a count of updates, a seed, and metrics as tensors."""

    def __init__(
        self, kind: type, spaces: Spaces, settings: Settings, device: torch.device | str
    ) -> None:
        self.spaces, self.settings, self.device = spaces, settings, torch.device(device)
        self.updates = 0
        torch.manual_seed(settings.seed)
        self._own = kind(spaces, settings, self.device, **settings.kwargs)
        self.observes = hasattr(self._own, "observe")
        if not isinstance(self._own.policy(), nn.Module):
            raise TypeError("its policy() must return a torch.nn.Module")
        stored_and_read(self._own.state_dict())

    def update_block(self, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
        return update_each(self._update, unstack(batches), should_stop)

    def accelerate(self, batches: Batch, plan: RunnerPlan) -> None:
        """A user's update may draw and read values, so it runs as it is written."""
        if plan.required:
            plan.warn(
                "compile is true, but a whole learner runs as it is written. To have it compiled, "
                "subclass SAC or TD3 and leave update as it is"
            )

    def _update(self, batch: Batch) -> Metrics:
        self.updates += 1
        return as_metrics(self._own.update(batch), self.device)

    def observe(self, rows: Batch) -> None:
        self._own.observe(rows)

    def set_progress(self, progress: float) -> None:
        if hasattr(self._own, "set_progress"):
            self._own.set_progress(progress)

    def policy(self) -> nn.Module:
        return self._own.policy()

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in _tensors_in(self._own.state_dict()))

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self.updates, "own": self._own.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._own.load_state_dict(state_dict["own"])
        self.updates = state_dict["updates"]
        torch.manual_seed(self.settings.seed + self.updates)  # or its first draws would repeat

    def load_weights(self, state: Mapping[str, Any]) -> None:
        self._own.load_state_dict(state["own"])


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []
