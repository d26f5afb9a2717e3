"""`env.base_policy`: a frozen policy proposes, and the learner's action is a bounded correction."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from collectors.envs.actions import nested
from collectors.envs.corrections import Corrections
from collectors.envs.spaces import Part, Spaces
from collectors.errors import UnusableEnvError
from collectors.stages.proposals import Proposals, TimelyProposals
from collectors.stages.stage import StagedEnv, Use
from collectors.stages.translating import TranslatedEnv, TranslatingStage, Translator
from collectors.support.tree import PLAIN_PART, leaf_at, to_numpy

PROPOSAL = "base_action"  # the part that the networks see


class Base(NamedTuple):
    policy: Callable[[Any], Any]  # it may have `reset`
    mark: str


@dataclass(frozen=True)
class BasePolicy(TranslatingStage):
    name: str
    scale: float
    load: Callable[[str, Spaces], Base]  # a new one each time, since it may have a state
    period: float | None = None  # of a step that is taken by the clock
    intervention_key: str | None = None
    _marks: list[str] = field(default_factory=list, init=False, compare=False)
    key = "env.base_policy"
    cannot_serve: ClassVar[dict[Use, str]] = {
        "batched env": "cannot serve a batched env; use single envs, or drop it",
        "hindsight": "proposes for the goal that it saw, which replay.hindsight changes; drop one",
    }

    @property
    def left_to_user(self) -> str:
        return f"the file does not hold the base policy; give it that policy's action as {PROPOSAL}"

    def mark(self, inner: Spaces) -> str:
        mark = self._marks[0] if self._marks else self.load(self.name, inner).mark
        return f"{mark}, corrected by up to {self.scale:g}"

    def spaces(self, inner: Spaces) -> Spaces:
        if inner.discrete or inner.is_choice.all():
            raise UnusableEnvError(
                f"env.base_policy corrects continuous actions, but the env takes "
                f"{inner.action_summary}. Remove it"
            )
        if any(part.name == PROPOSAL for part in inner.actor + inner.critic):
            raise UnusableEnvError(
                f"env.base_policy adds an input called {PROPOSAL!r}, and the observation has that "
                "key too. Rename it with env.wrappers"
            )
        proposal = Part((PROPOSAL,), "vector", (inner.action_dim,), "float32")
        actor, critic = (
            (*(replace(part, path=part.path or (PLAIN_PART,)) for part in side), proposal)
            for side in (inner.actor, inner.critic)
        )
        unit = inner.with_unit_actions(inner.action_dim)
        return replace(unit, actor=actor, critic=critic if inner.critic else ())

    def reach(self, inner: Spaces) -> np.ndarray:
        """What a correction of 1 adds to a stored action. A choice may be changed to any other."""
        return np.where(inner.is_choice, 2.0, 2 * self.scale).astype(np.float32)

    def translator(self, inner: Spaces, period: float | None = None) -> "_Correcting":
        base = self.load(self.name, inner)
        self._marks.append(base.mark)
        return _Correcting(self, base.policy, inner, period)

    def around(self, env: Any) -> StagedEnv:
        self.spaces(env.described)
        (translator := self.translator(env.described, self.period)).rehearse()
        return _CorrectedBase(env, self, translator)


class _Correcting(Translator):
    def __init__(self, stage: BasePolicy, base: Any, inner: Spaces, period: float | None) -> None:
        self._name, self._base, self._inner = f"env.base_policy={stage.name}", base, inner
        self._reach = stage.reach(inner)
        self._proposals = TimelyProposals(self._plan, period) if period else Proposals(self._plan)

    def rehearse(self) -> None:
        """On a made-up observation, so that a base that cannot work never moves a robot."""
        random = np.random.default_rng(0)
        obs = {part.name: _made_up(part, random) for part in self._inner.actor}
        try:
            self.reset()
            self._plan(obs)
        except RuntimeError as error:
            raise UnusableEnvError(f"{error}. That was on a made-up observation") from error

    def reset(self) -> None:
        self._proposals.reset()
        getattr(self._base, "reset", lambda: None)()

    def observe(self, obs: Any) -> Any:
        parts = obs if isinstance(obs, dict) else {"": obs}
        # A copy: the base may change it, or read it while the env writes its next one there.
        seen = {part.name: copy.copy(parts[part.name]) for part in self._inner.actor}
        self._proposal = self._proposals.next(seen)
        return {name or PLAIN_PART: x for name, x in parts.items()} | {PROPOSAL: self._proposal}

    def act(self, action: np.ndarray) -> np.ndarray:
        return self._inner.to_env_units((self._proposal + self._reach * action)[None])[0]

    def explain(self, applied: np.ndarray) -> np.ndarray:
        """It may lie beyond the bounds. Clipped, the row would credit a move that was not made."""
        return ((applied - self._proposal) / self._reach).astype(np.float32)

    def _plan(self, obs: dict[str, Any]) -> np.ndarray:
        inner = self._inner
        try:
            given = self._base(nested({part.path: obs[part.name] for part in inner.actor}))
        except Exception as error:
            raise RuntimeError(f"{self._name} failed with {error!r}") from error
        try:
            chunk = _as_chunk(given, inner)
        except (LookupError, TypeError, ValueError) as error:
            raise RuntimeError(
                f"{self._name} must return an action, or a chunk with a row for each step, but "
                f"{error}. An action has {inner.action_summary}"
            ) from None
        if not np.isfinite(chunk).all():
            raise RuntimeError(f"{self._name} returned values that are not finite: {chunk[0]}")
        return inner.from_env_units(chunk).astype(np.float32)


def _as_chunk(given: Any, spaces: Spaces) -> np.ndarray:
    """[steps, numbers]. A Dict or Tuple may come in its own form, or joined."""
    is_joined = spaces.action_leaves and not isinstance(given, dict | tuple)
    wanted = [((), spaces.action_shape)] if is_joined else [leaf[:2] for leaf in spaces.leaves]
    columns = []
    for path, shape in wanted:
        values = to_numpy(leaf_at(given, path)).astype(float)
        if not values.size or shape not in (values.shape, values.shape[1:]):
            raise ValueError(f"it gave the shape {values.shape} for {shape}")
        columns.append(values.reshape(-1, int(np.prod(shape))))
    return np.concatenate(columns, axis=1)


def _made_up(part: Part, random: np.random.Generator) -> np.ndarray:
    if part.categories:
        return np.array(part.categories)[:, 0].reshape(part.shape).astype(part.dtype)
    highest = 255 if part.kind == "image" and not part.standardized else 0.9
    return random.uniform(0.1, highest, part.shape).astype(part.dtype)


class _CorrectedBase(TranslatedEnv):
    def __init__(self, env: Any, stage: BasePolicy, translator: Translator) -> None:
        super().__init__(env, stage, translator)
        key = stage.intervention_key
        self._person = Corrections(self.inner, key) if key else None
        self.converts_corrections = True

    def translated_info(self, info: Any, action: np.ndarray, applied: np.ndarray) -> Any:
        if not self._person or np.isnan(reported := info[self._person.key]).all():
            return info
        meant = self.inner.from_env_units(applied[None])
        (stored,), (corrected,) = self._person.apply(meant, reported[None])
        return info | {self._person.key: self.translator.explain(stored) if corrected else action}
