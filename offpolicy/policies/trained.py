"""A trained policy as a function from raw observations to actions in env units."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from collectors.collector import ActingPolicy
from collectors.envs.spaces import Part, Spaces
from collectors.envs.window import Window, WindowState
from collectors.stages.stage import Acting, Stage, with_inner_spaces
from collectors.support.tree import dotted, leaf_at, to_numpy
from learners.acting.policy import loaded_copy
from offpolicy.algorithms import policy_of
from offpolicy.config import documents
from offpolicy.config.loading import load
from offpolicy.config.stages import stages_of
from offpolicy.storage.resume_rules import require_same_stages


class TrainedPolicy:
    """With `env.history` it keeps the window itself, so call it once a step, and then `reset`."""

    def __init__(self, policy: ActingPolicy, spaces: Spaces, seed: Any) -> None:
        self._policy = policy
        self._spaces = spaces
        self._generator = np.random.default_rng(seed)
        self._state: WindowState = None

    def __call__(self, obs: Any, *, deterministic: bool = True) -> Any:
        """The action for one observation, or the actions for a batch, as the env takes them."""
        actions, self._state = self.predict(obs, self._state, None, deterministic)
        return actions

    def reset(self) -> None:
        """Begin new episodes."""
        self._state = None

    def predict(
        self,
        observation: Any,
        state: WindowState = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, WindowState]:
        """As Stable-Baselines3's `evaluate_policy` calls it. Without history the state is None."""
        spaces, parts = self._spaces, self._spaces.actor
        batch, is_batch = _batch_of(observation, parts)
        obs, count = batch.get("", batch), len(batch[parts[0].name])
        noise = None if deterministic else spaces.draw_noise(self._generator, count)
        window = Window(spaces, count, state)
        starts = _starts(episode_start, count)
        window.actions[:] = stored = self._policy(window.push(obs, starts), noise)
        actions = spaces.to_env_units(stored)
        return spaces.in_env_form(actions if is_batch else actions[0]), window.state


class StagedPolicy:
    """It applies the run's stages, with a chain of them for each env. The chains are its state."""

    def __init__(
        self, policy: ActingPolicy, stages: list[Stage], own_spaces: Spaces, seed: int | None
    ) -> None:
        self._policy, self._spaces = policy, own_spaces
        self._stages = list(with_inner_spaces(stages, own_spaces))
        self._outer = stages[-1].spaces(self._stages[-1][1])
        self._generator, self._deterministic = np.random.default_rng(seed), True
        self._chains = [self._new_chain()]

    def __call__(self, obs: Any, *, deterministic: bool = True) -> Any:
        """The next action, also where the policy decides in chunks."""
        return self.predict(obs, self._chains, None, deterministic)[0]

    def reset(self) -> None:
        for chain in self._chains:
            chain.reset()

    def predict(
        self,
        observation: Any,
        state: list[Acting] | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, list[Acting]]:
        batch, is_batch = _batch_of(observation, self._spaces.actor)
        count, chains = len(next(iter(batch.values()))), state or []
        chains += [self._new_chain() for _ in range(count - len(chains))]
        self._deterministic, actions = deterministic, []
        for env, (chain, starts) in enumerate(
            zip(chains, _starts(episode_start, count), strict=False)
        ):
            if starts:
                chain.reset()
            obs = {name: values[env] for name, values in batch.items()}
            actions.append(chain(obs.get("", obs)))
        return self._spaces.in_env_form(np.array(actions) if is_batch else actions[0]), chains

    def _new_chain(self) -> Acting:
        chain: Acting = _Learnt(self, TrainedPolicy(self._policy, self._outer, self._generator))
        for stage, inner in reversed(self._stages):
            chain = stage.around_policy(chain, inner)
        chain.reset()
        return chain


class _Learnt:
    def __init__(self, owner: StagedPolicy, policy: TrainedPolicy) -> None:
        self._owner, self._policy, self.reset = owner, policy, policy.reset

    def __call__(self, obs: Any) -> np.ndarray:
        action = self._policy(obs, deterministic=self._owner._deterministic)
        return self._owner._outer.from_env_form(action)


def _batch_of(observation: Any, parts: tuple[Part, ...]) -> tuple[dict[str, np.ndarray], bool]:
    """By name, and whether it was given as a batch."""
    arrays = {part.name: _array(observation, part) for part in parts}
    batch_shapes = {arrays[part.name].shape[: -len(part.shape) or None] for part in parts}
    if len(batch_shapes) > 1:
        raise ValueError(f"the observation's parts have the batch shapes {batch_shapes}")
    batch = {part.name: arrays[part.name].reshape(-1, *part.shape) for part in parts}
    return batch, bool(batch_shapes.pop())


def _starts(episode_start: Any, count: int) -> np.ndarray:
    return np.zeros(count, bool) | (np.asarray(0 if episode_start is None else episode_start) != 0)


def _array(obs: Any, part: Part) -> np.ndarray:
    name = dotted("the observation", *part.path)
    try:
        flat = isinstance(obs, Mapping) and part.name in obs  # as the replay holds it
        values = to_numpy(obs[part.name] if flat else leaf_at(obs, part.path))
    except (KeyError, IndexError, TypeError):
        raise ValueError(f"{name} is missing; the policy needs it") from None
    if part.shape not in (values.shape, values.shape[1:]):
        raise ValueError(
            f"{name} has the shape {values.shape}; give {part.shape}, or a batch of it"
        )
    if np.dtype(part.dtype).kind != "f" and (cause := _misfit(values, part)):
        raise ValueError(f"{name} {cause}")
    return values.astype(part.dtype)


def _misfit(values: np.ndarray, part: Part) -> str | None:
    """Why these values cannot stand for the part's whole numbers."""
    if part.kind == "category":
        first, count = np.array(part.categories).T.reshape(2, *part.shape)
        if not ((first <= values) & (values < first + count)).all():
            return "is outside its space"
    if values.dtype == part.dtype:
        return None
    whole = values
    if part.kind == "image" and values.dtype.kind == "f":
        if 0 < abs(values).max(initial=0) <= 1:
            return f"lies within 0 and 1, but the policy takes the env's own {part.dtype} picture"
        whole = np.trunc(values)  # resizing leaves fractions
    with np.errstate(invalid="ignore"):
        fits = np.array_equal(values.astype(part.dtype), whole)
    return None if fits else f"has values that the env's {part.dtype} cannot hold"


def acting_policy(content: dict[str, Any]) -> tuple[ActingPolicy, Spaces]:
    """The policy as a collector holds it."""
    module, spaces = policy_of(content)
    return loaded_copy(module), spaces


def stored_stages(
    content: dict[str, Any], load_base: Callable[..., Any]
) -> tuple[list[Stage], Spaces]:
    """Those that change what the policy sees or does, and the env's own spaces."""
    own = Spaces.from_plain(content["env_spaces"])
    if not content["stages"]:
        return [], own
    config = load([documents.parse(content["config"], "the policy's config")])
    stages = [one for one in stages_of(config, load_base) if one.key in content["stages"]]
    return stages, own


def trained_policy(
    content: dict[str, Any], seed: int | None, load_base: Callable[..., Any]
) -> TrainedPolicy | StagedPolicy:
    (policy, spaces), (stages, own) = acting_policy(content), stored_stages(content, load_base)
    if not stages:
        return TrainedPolicy(policy, spaces, seed)
    staged = StagedPolicy(policy, stages, own, seed)
    marks = {stage.key: stage.mark(inner) for stage, inner in with_inner_spaces(stages, own)}
    require_same_stages(content["stages"], marks)
    return staged
