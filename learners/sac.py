"""Soft Actor-Critic with automatic entropy tuning (Haarnoja et al. 2018, arXiv:1812.05905)."""

from functools import reduce
from operator import add

from torch import Tensor

from learners.actor_critic import ActorCritic, State
from learners.distributions import Draw
from learners.interface import Batch, Metrics
from learners.losses.temperature import Temperature


class SAC(ActorCritic):
    """SAC, for any action space. To change it, subclass it and override a `compute_` method."""

    head = "gaussian"
    noise_draws = 2  # for the action, and for the next action

    def build(self) -> None:
        # With one coefficient for both parts, exact moves would use up the choices' entropy.
        first, *second = self.distribution.entropy_targets
        self.temperature = Temperature(self.settings, first, self.settings.target_entropy)
        self._temperatures = {"": self.temperature}
        for entropy in second:
            self.choice_temperature = Temperature(self.settings, entropy)
            self._temperatures["choice_"] = self.choice_temperature
        self._aim_for_spread(0.0)

    def set_progress(self, progress: float) -> None:
        super().set_progress(progress)
        self._aim_for_spread(progress)

    def _aim_for_spread(self, progress: float) -> None:
        spread = self.settings.spread_at(progress)
        if spread and self.distribution.dim and not self.settings.names_entropy:
            self.temperature.target_entropy.fill_(self.distribution.entropy_at(spread))

    def compute_target(self, batch: Batch, state: State, next_state: State) -> Tensor:
        draw = self.distribution.draw(self.actor(next_state.actor), batch["noise"][1])
        next_q = self.target_outputs(batch, state, next_state, draw.actions)
        bonus = -self._entropy_cost(draw) if self.settings.entropy_backup else 0.0
        return self.values.target(batch, next_q, self.gamma, bonus, draw.expected)

    def compute_critic_loss(
        self, batch: Batch, state: State, next_state: State, target: Tensor
    ) -> tuple[Tensor, Metrics]:
        q = self.fitted_outputs(batch, state, next_state)
        loss, errors = self.values.loss(q, target, batch.get("weights"))
        return 0.5 * loss, self.values.metrics(q, errors)

    def compute_actor_loss(
        self, batch: Batch, state: State, next_state: State
    ) -> tuple[Tensor, Metrics]:
        outputs = self.actor(state.actor)
        draw = self.distribution.draw(outputs, batch["noise"][0])
        q = self.outputs_for_actor(state, draw.actions)
        value = draw.expected(self.values.actor_q(q))
        loss = (self._entropy_cost(draw) - value).mean()
        loss, metrics = self.with_terms(loss, batch, next_state, outputs, value)
        for (part, one), log_prob in zip(self._temperatures.items(), draw.log_probs, strict=True):
            metrics[f"{part}entropy"] = -log_prob.detach().mean()
            metrics[f"{part}ent_coef"] = one.alpha()
        return loss, metrics

    def after_actor_step(self, metrics: Metrics) -> None:
        lr = self.lr * self.actor_lr.sign()  # an actor that is held cannot answer it
        for part, temperature in self._temperatures.items():
            temperature.tune(metrics[f"{part}entropy"], lr)

    def next_actions(self, batch: Batch, next_state: State) -> Tensor:
        return self.policy_actions(next_state, batch["noise"][1])

    def bonus(self, batch: Batch, next_state: State) -> Tensor:
        draw = self.distribution.draw(self.actor(next_state.actor), batch["noise"][1])
        return -self._entropy_cost(draw).mean() * self.settings.entropy_backup

    def _entropy_cost(self, draw: Draw) -> Tensor:
        parts = zip(self._temperatures.values(), draw.log_probs, strict=True)
        return reduce(add, (temperature.alpha() * log_prob for temperature, log_prob in parts))
