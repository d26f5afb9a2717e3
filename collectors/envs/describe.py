"""Reads Gymnasium spaces, and refuses those that cannot be trained on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym_spaces

from collectors.envs.describe_actions import UNBOUNDED, describe_actions, space_leaves
from collectors.envs.spaces import Part, Spaces
from collectors.errors import UnusableEnvError
from collectors.support.tree import ACTIONS_PART, PLAIN_PART, Path, dotted

MIN_IMAGE_SIDE = 8
STAND_IN_BOUND = 100.0
PRIVILEGED_GROUPS = ("critic", "privileged_state")


@dataclass(frozen=True)
class SpaceOptions:
    action_low: float | list[float] | None = None
    action_high: float | list[float] | None = None
    discrete_actions: dict[str, Any] | None = None
    actor_keys: list[str] | None = None
    critic_keys: list[str] | None = None
    actor_group: str | None = None  # a library's top-level keys, which hold where no keys are set
    critic_groups: tuple[str, ...] = ()
    image_keys: list[str] | None = None
    history: int | None = None
    history_actions: bool = False


class Bounds(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    def far_outside(self, values: np.ndarray) -> np.ndarray:
        """Many envs stray outside their Box, but hardly by as much as it is wide."""
        width = self.high - self.low
        return (values < self.low - width) | (values > self.high + width)


def observation_bounds(space: Any, spaces: Spaces) -> dict[str, Bounds]:
    """Of the parts that are Boxes with any finite range. Byte images cannot leave theirs."""
    found, bounds = dict(space_leaves(space)), {}
    for part in spaces.actor + spaces.critic:
        box = found[part.path]
        if isinstance(box, gym_spaces.Box) and (part.kind == "vector" or part.standardized):
            low, high = box.low.astype(float), box.high.astype(float)
            if (known := (abs(low) < UNBOUNDED) & (abs(high) < UNBOUNDED) & (low < high)).any():
                bounds[part.name] = Bounds(
                    np.where(known, low, -np.inf), np.where(known, high, np.inf)
                )
    return bounds


def describe(observation_space: Any, action_space: Any, options: SpaceOptions) -> Spaces:
    found = list(space_leaves(observation_space))
    keys = _keys_of_sides(_groups(path for path, _ in found), options)
    images = _named_images(found, options.image_keys or [])
    if options.history_actions and ACTIONS_PART in _groups(path for path, _ in found):
        raise UnusableEnvError(
            f"env.history_actions adds an input called {ACTIONS_PART!r}, and the observation has "
            "that key too. Rename it with env.wrappers"
        )
    actor, critic = (
        tuple(images.get(leaf[0]) or _part(*leaf) for leaf in _chosen(found, side_keys, setting))
        for side_keys, setting in zip(keys, ("env.actor_keys", "env.critic_keys"), strict=True)
    )
    return Spaces(
        actor=actor,
        critic=() if critic == actor else critic,
        **describe_actions(
            action_space, options.action_low, options.action_high, options.discrete_actions or {}
        ),
        history=options.history,
        history_actions=options.history_actions,
    )


def stand_in_warning(spaces: Spaces, options: SpaceOptions) -> str | None:
    chosen = options.action_low is not None and options.action_high is not None
    for dimension, (low, high) in enumerate(zip(spaces.low, spaces.high, strict=True)):
        if (
            low <= -STAND_IN_BOUND
            and high >= STAND_IN_BOUND
            and not (chosen or spaces.is_choice[dimension])
        ):
            return (
                f"action dimension {dimension} runs from {low:g} to {high:g}, and all of that will "
                "be explored. If those are stand-in bounds, set env.action_low and env.action_high"
            )
    return None


def privileged_problem(spaces: Spaces, options: SpaceOptions) -> str | None:
    groups = _groups(part.path for part in spaces.actor)
    privileged = [group for group in groups if group in PRIVILEGED_GROUPS]
    if not privileged or privileged == groups or options.actor_keys:
        return None
    others = [group for group in groups if group not in privileged]
    return (
        f"the actor sees the observation's {privileged[0]!r}, which by its name is for the critics "
        f"alone. Set env.actor_keys={','.join(others)}, or list all keys there if that is meant"
    )


def flattened_image_warning(spaces: Spaces, options: SpaceOptions) -> str | None:
    for part in spaces.actor + spaces.critic:
        if part.kind == "vector" and _sides(part.shape)[0] >= 2 * MIN_IMAGE_SIDE:
            return (
                f"the {dotted('observation', part.name)} has the shape {part.shape}, and is "
                f"flattened. If it is an image, add {part.name or PLAIN_PART} to env.image_keys"
            )
    return None


def unused_groups_warning(space: Any, spaces: Spaces, options: SpaceOptions) -> str | None:
    used = _groups(part.path for part in spaces.actor + spaces.critic)
    unused = [one for one in _groups(path for path, _ in space_leaves(space)) if one not in used]
    if not unused or not options.actor_group or options.actor_keys or options.critic_keys:
        return None
    return (
        f"neither the actor nor the critics see the observation's {', '.join(unused)}. To choose "
        "what they see, set env.actor_keys and env.critic_keys"
    )


def _groups(paths: Iterable[Path]) -> list[str]:
    return sorted({str(path[0]) for path in paths if path})


def _keys_of_sides(groups: list[str], options: SpaceOptions) -> list[list[str] | None]:
    actor, critic = options.actor_keys, options.critic_keys
    if options.actor_group in groups:
        actor = actor or [options.actor_group]
    if privileged := [group for group in options.critic_groups if group in groups]:
        actor = actor or [group for group in groups if group not in privileged] or None
        critic = critic or privileged
    return [actor, critic or (actor if options.actor_group in groups else None)]


def _chosen(
    found: list[tuple[Path, Any]], keys: Sequence[str] | None, setting: str
) -> list[tuple[Path, Any]]:
    def under(key: str, path: Path) -> bool:
        return f"{dotted(*path)}.".startswith(f"{key}.")

    for key in keys or ():
        if not any(path and under(key, path) for path, _ in found):
            names = [dotted(*path) for path, _ in found if path]
            has = f"has the keys {names}" if names else "is no Dict or Tuple"
            if not names and setting == "env.image_keys":
                has += f", and so is called {PLAIN_PART!r}"
            raise UnusableEnvError(f"{setting} names {key!r}, but the observation {has}")
    chosen = [leaf for leaf in found if keys is None or any(under(key, leaf[0]) for key in keys)]
    chosen = [(path, space) for path, space in chosen if 0 not in (space.shape or ())]
    if not chosen:
        raise UnusableEnvError("the observation is empty; a policy needs at least one input")
    return chosen


def _part(path: Path, space: Any) -> Part:
    shape = tuple(map(int, getattr(space, "shape", None) or ()))
    if isinstance(space, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym_spaces.Discrete) else space.nvec
        ranges = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return Part(path, "category", shape, space.dtype.name, categories=tuple(ranges))
    if not isinstance(space, gym_spaces.Box | gym_spaces.MultiBinary):
        raise UnusableEnvError(
            f"{dotted('observation', *path)} is a {type(space).__name__} space. Observations can "
            "be Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, in Dicts and Tuples. "
            "Convert it with env.wrappers, or leave it out of env.actor_keys and env.critic_keys"
        )
    if (image := _image(path, space)) and not image.standardized:
        return image
    return Part(path, "vector", shape, _stored_dtype(space))


def _sides(shape: tuple[int, ...]) -> tuple[int, bool]:
    """An image's shorter side, or 0 for no image, and whether its channels are last."""
    if not 2 <= len(shape) <= 4:
        return 0, False
    channels_last = len(shape) > 2 and (shape[-1] <= 4 or shape[-1] < min(shape[-3:-1]))
    return min(shape[-3:-1] if channels_last else shape[-2:]), channels_last


def _image(path: Path, space: Any) -> Part | None:
    """None unless the space has an image's shape."""
    side, channels_last = _sides(shape := tuple(map(int, space.shape or ())))
    if not isinstance(space, gym_spaces.Box) or side < MIN_IMAGE_SIDE:
        return None
    has_bytes = space.dtype == np.uint8 and space.high.max() == 255
    return Part(path, "image", shape, _stored_dtype(space), (), channels_last, not has_bytes)


@cache
def picture_part(name: str, shape: tuple[int, ...], dtype: np.dtype) -> Part:
    if not (part := _image((name,), gym_spaces.Box(0, 255, shape, dtype.type))):
        raise ValueError(f"{name} has the shape {shape}, which is no picture's")
    return part


def _named_images(found: list[tuple[Path, Any]], keys: Sequence[str]) -> dict[Path, Part]:
    is_plain = list(keys) == [PLAIN_PART] and [path for path, _ in found] == [()]
    images = {}
    for path, space in _chosen(found, None if is_plain else keys, "env.image_keys") if keys else ():
        if not (image := _image(path, space)):
            raise UnusableEnvError(
                f"env.image_keys names {dotted(*path) or PLAIN_PART!r}, which is no image: it is a "
                f"{type(space).__name__} of the shape {space.shape}. An image is a Box with two "
                f"sides of at least {MIN_IMAGE_SIDE}, and perhaps channels. Remove that key"
            )
        images[path] = image
    return images


def _stored_dtype(space: Any) -> str:
    return "float32" if space.dtype.kind == "f" else space.dtype.name
