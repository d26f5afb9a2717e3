"""Watches for the usual causes of a run that does not learn, and names them at its end."""

from collections.abc import Iterator

import numpy as np
import torch

from collectors.envs.window import first_inputs
from collectors.evaluation import Played
from collectors.support.tree import map_leaves
from learners.actor_critic import ActorCritic
from learners.diagnostics import expected_returns, health
from learners.interface import Batch, Learner
from offpolicy.training.updater import Updater

MAX_ROWS = 256
MAX_SATURATED = 0.9  # a good policy for HalfCheetah has most of its actions at a bound too
MAX_BIAS = 2.0  # times the returns' size. A new critic's values are 0, and so off by once that


class Diagnosis:
    """It has nothing to say of a whole learner of the user's."""

    def __init__(self, learner: Learner, updater: Updater) -> None:
        self._learner, self._updater = learner, updater
        self._saturated = 0.0
        self._far_values: tuple[float, float] | None = None

    def of_learner(self) -> dict[str, float]:
        if not (isinstance(self._learner, ActorCritic) and (batch := self._batch())):
            return {}
        figures = health(self._learner, batch)
        self._saturated = figures.get("saturated_actions", 0.0)
        return {f"train/{name}": value for name, value in figures.items()}

    def of_evaluation(self, played: Played) -> dict[str, float]:
        learner, own = self._learner, [not one.helped for one in played.episodes]
        if not (isinstance(learner, ActorCritic) and (batch := self._batch()) and any(own)):
            return {}
        if played.spaces.windowed != learner.spaces:  # it may lack what only the critics see
            return {}
        starts = map_leaves(lambda *rounds: np.concatenate(rounds)[own], *played.starts)
        starts = {side: first_inputs(played.spaces, obs) for side, obs in starts.items()}
        returns, horizons = torch.tensor(played.discounted)[own].to(learner.device).T
        starts = map_leaves(lambda x: torch.tensor(x, device=learner.device), starts)
        q = expected_returns(learner, starts, horizons, batch)
        rewards = batch["rewards"].abs()
        size = max(returns.abs().mean(), rewards.max(), rewards.mean() * horizons.mean())
        bias, means = float((q - returns).mean()), (float(q.mean()), float(returns.mean()))
        self._far_values = means if abs(bias) > MAX_BIAS * size > 0 else None
        return {"eval/q_bias": bias}

    def last_words(self) -> Iterator[str]:
        if self._saturated > MAX_SATURATED:
            is_td3 = getattr(self._learner, "head", None) == "deterministic"
            pull = "algo.saturation_penalty=1e-3" if is_td3 else "a higher algo.target_entropy"
            yield (
                f"{self._saturated:.0%} of the policy's actions are at a bound, where it can "
                "hardly learn (train/saturated_actions). Unless the task wants that, try "
                f"algo.normalize_obs=true, a lower algo.actor_lr, or {pull}"
            )
        if self._far_values:
            q, earned = self._far_values
            remedy = "algo.layer_norm=true, a higher algo.pessimism, or a lower algo.lr"
            if q < earned:
                remedy = "a lower algo.pessimism, or algo.normalize_rewards=true"
            yield (
                f"the critics expect a discounted return of {q:.3g}, but the policy earns "
                f"{earned:.3g} (eval/q_bias). Try {remedy}"
            )

    def _batch(self) -> Batch | None:
        if (block := self._updater.last_block) is None:
            return None
        return map_leaves(lambda column: column[0, :MAX_ROWS], dict(block))
