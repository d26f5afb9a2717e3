"""Stages that translate one step at a time. Their logic is written once, as a `Translator`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from collectors.envs.spaces import Spaces
from collectors.stages.stage import Acting, Demonstration, Stage, StagedEnv


class Translator:
    """For one env. By default it passes actions through."""

    def reset(self) -> None:
        pass

    def observe(self, obs: Any) -> Any:
        """From the env's side to the policy's."""
        raise NotImplementedError

    def act(self, action: np.ndarray) -> np.ndarray:
        """From the policy's side to the env's, for the latest observation."""
        return action

    def explain(self, applied: np.ndarray) -> np.ndarray:
        """What the policy would have had to choose for this to be applied. Both are as stored."""
        return applied


class TranslatingStage(Stage):
    def translator(self, inner: Spaces) -> Translator:
        raise NotImplementedError

    def around(self, env: Any) -> StagedEnv:
        return TranslatedEnv(env, self, self.translator(env.described))

    def around_policy(self, policy: Acting, inner: Spaces) -> Acting:
        return _TranslatedPolicy(policy, self.translator(inner))

    def convert(self, episodes: Iterable[Demonstration], inner: Spaces) -> Iterable[Demonstration]:
        translator = self.translator(inner)
        for episode in episodes:
            translator.reset()
            observations, actions = [translator.observe(episode.observations[0])], []
            for action, following in zip(episode.actions, episode.observations[1:], strict=True):
                actions.append(translator.explain(action))
                observations.append(translator.observe(following))
            yield episode._replace(observations=observations, actions=np.array(actions))


class TranslatedEnv(StagedEnv):
    def __init__(self, env: Any, stage: Stage, translator: Translator) -> None:
        super().__init__(env, stage)
        self.translator = translator

    def reset(self, **arguments: Any) -> Any:
        obs, info = self.env.reset(**arguments)
        self.translator.reset()
        return self.translator.observe(obs), info

    def step(self, action: Any) -> Any:
        obs, *outcome, info = self.env.step(applied := self.translator.act(action))
        info = self.translated_info(info, action, applied)
        return self.translator.observe(obs), *outcome, info

    def translated_info(self, info: Any, action: np.ndarray, applied: np.ndarray) -> Any:
        return info


class _TranslatedPolicy:
    def __init__(self, policy: Acting, translator: Translator) -> None:
        self._policy, self._translator = policy, translator

    def __call__(self, obs: Any) -> np.ndarray:
        return self._translator.act(self._policy(self._translator.observe(obs)))

    def reset(self) -> None:
        self._policy.reset()
        self._translator.reset()
