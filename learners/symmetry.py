"""`algo.symmetry`: half of the rows that a learner sees are mirrored, which costs no more rows."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from learners.interface import Batch, Observation, Part, Spaces, UnusablePartError
from learners.mirrors import Mirror

# From the actor's inputs, the critics' or None, and the actions of single steps, to their images.
MirrorFunction: TypeAlias = Callable[[Any, Any, Tensor], tuple[Any, Any, Tensor]]

# Over 1,024 it is the golden ratio. So its multiples fall into no rhythm, unlike the rows' turns
# at choices and at one-step targets.
STRIDE = 633
TRIAL_ROWS, TOLERANCE = 7, 1e-4
RESULTS = ("the actor's inputs", "the critics' inputs", "the actions")


class Symmetry(nn.Module):
    """With history, the function gets each step of a window as a row of its own."""

    def __init__(self, function: MirrorFunction, spaces: Spaces, windowed: Spaces) -> None:
        super().__init__()
        self.function = copy.deepcopy(function)  # a module's tensors move with the learner
        self.is_table = type(function) is Mirror
        self._sides = [(spaces.actor, windowed.actor), (spaces.critic, windowed.critic)]
        self._has_history = spaces is not windowed

    def forward(self, rows: Batch) -> Batch:
        actions = rows["actions"]
        chosen = (torch.arange(len(actions), device=actions.device) * STRIDE & 512) == 0

        def mixed(image: Any, own: Any) -> Any:
            if isinstance(own, Mapping):
                return {name: mixed(image[name], values) for name, values in own.items()}
            return image.to(own.dtype).where(chosen.view(-1, *[1] * (own.ndim - 1)), own)

        images: dict[str, Any] = {}
        for prefix in ("", "next_"):
            names = f"{prefix}obs", f"{prefix}critic", "actions"
            mirror = self._of_windows if self._has_history else self._of_steps
            images |= dict(zip(names, mirror(*map(rows.get, names)), strict=True))
        return {name: mixed(images[name], x) if name in images else x for name, x in rows.items()}

    def _of_steps(self, obs: Any, critic: Any, actions: Any) -> tuple[Any, Any, Tensor]:
        # Copies, since the function may change what it is given.
        return self.function(*(_each(Tensor.clone, one) for one in (obs, critic, actions)))

    def _of_windows(self, obs: Any, critic: Any, actions: Any) -> tuple[Any, ...]:
        (own, held), sides = self._sides[0], []
        length = held[0].shape[0]
        for (parts, windows), inputs in zip(self._sides, (obs, critic), strict=True):
            steps = [_pick(inputs, window).flatten(0, 1) for window in windows[: len(parts)]]
            sides.append(_joined(parts, steps))
        of_actions = partial(self._of_steps, sides[0], sides[1])
        *images, repeated = of_actions(actions.repeat_interleave(length, 0))
        past = [of_actions(obs[one.name].flatten(0, 1))[2] for one in held[len(own) :]]
        results = []
        for (parts, windows), image in zip(self._sides, images, strict=True):
            steps = [_pick(image, part) for part in parts] + past * bool(parts)
            results.append(_joined(windows, [x.unflatten(0, (-1, length)) for x in steps]))
        return *results, repeated[::length]


def require_mirror(function: MirrorFunction, spaces: Spaces) -> None:
    """It must keep every shape, be its own inverse, and change something."""
    generator = torch.Generator().manual_seed(0)
    sides = [
        _joined(parts, [_random_part(part, generator) for part in parts])
        for parts in (spaces.actor, spaces.critic)
    ]
    given = (*sides, _random_actions(spaces, generator))
    once = _tried(function, given)
    for what, before, after in zip(RESULTS, given, _tried(function, once), strict=True):
        for name, index in _differences(before, after):
            raise UnusablePartError(
                f"mirroring twice does not give back {what}, first at {name}{index}. Each swap "
                "must go both ways, with the same sign"
            )
    if not any(any(_differences(*pair)) for pair in zip(given, once, strict=True)):
        raise UnusablePartError("it changes nothing. Return the mirrored tensors")


def _tried(function: MirrorFunction, given: Sequence[Any]) -> Sequence[Any]:
    results = function(*(_each(Tensor.clone, one) for one in given))
    if not isinstance(results, tuple | list) or len(results) != len(RESULTS):
        raise UnusablePartError(f"it must return three values: {', '.join(RESULTS)}")
    for what, before, after in zip(RESULTS, given, results, strict=True):
        if (found := _form(after)) != (wanted := _form(before)):
            raise UnusablePartError(f"it turns {what} from {wanted} into {found}. Keep their form")
    return results


def _form(value: Any) -> object:
    if isinstance(value, Mapping):
        return {name: _form(part) for name, part in value.items()}
    return (
        list(value.shape)
        if isinstance(value, Tensor)
        else None
        if value is None
        else type(value).__name__
    )


def _differences(first: Any, second: Any) -> list[tuple[str, list[int]]]:
    """For each part that differs, its name and the first place."""
    pairs = first.items() if isinstance(first, Mapping) else [("", first)] * (first is not None)
    places = (
        (name, ~((second[name] if name else second).float() - x.float()).abs().le(TOLERANCE))
        for name, x in pairs
    )
    return [(name, wrong.any(0).nonzero()[0].tolist()) for name, wrong in places if wrong.any()]


def _random_part(part: Part, generator: torch.Generator) -> Tensor:
    values = torch.rand(TRIAL_ROWS, *part.shape, generator=generator)
    if part.kind == "category":
        first, count = torch.tensor(part.categories).T.reshape(2, *part.shape)
        values = first + (values * count).floor()
    elif part.dtype != "float32":
        values = (values * (256 if part.kind == "image" else 2)).floor()
    return values.to(getattr(torch, part.dtype))


def _random_actions(spaces: Spaces, generator: torch.Generator) -> Tensor:
    if spaces.discrete:
        return torch.arange(TRIAL_ROWS) % spaces.action_dim
    return 2 * torch.rand(TRIAL_ROWS, spaces.action_dim, generator=generator) - 1


def _each(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: function(part) for name, part in value.items()}
    return None if value is None else function(value)


def _pick(obs: Observation, part: Part) -> Tensor:
    return obs[part.name] if isinstance(obs, Mapping) else obs


def _joined(parts: Sequence[Part], arrays: Sequence[Tensor]) -> Any:
    named = {part.name: array for part, array in zip(parts, arrays, strict=True)}
    return named.get("", named) if named else None
