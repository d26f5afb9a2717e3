"""What the algorithms share: their networks, their state, and the step that drives their losses."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from learners.acceleration.runners import StepRunner
from learners.acting.policy import Policy
from learners.blocks import as_metrics, unstack
from learners.distributions import Distribution
from learners.interface import Acceleration, Batch, Head, Metrics, RunnerPlan, Spaces
from learners.losses.terms import Acted, actor_terms
from learners.losses.values import CategoricalValues, ScalarValues
from learners.networks.critics import Critics
from learners.networks.inputs import Features
from learners.networks.network import Network
from learners.networks.shared import privileged_inputs
from learners.networks.size import Size, size_of
from learners.noise import Noise, with_rows
from learners.optim import STEPS_FROM_TINY_TO_DENORMAL, Adam, TargetPeriod, polyak_update
from learners.settings import Role, Settings, names_with, users_modules
from learners.symmetry import Symmetry


@dataclass
class State:
    """One batch of states, as each side sees it."""

    actor: Features
    critic: Features
    fitted: Tensor | None = None  # the critics' outputs by option, once they have been fitted to it


class ActorCritic(nn.Module):
    """A subclass writes the `compute_` methods: tensors in and out, with no random draw and no
    read of a value. That is what lets the same step run eagerly, compiled, or as a CUDA graph.
    """

    head: ClassVar[Head]
    noise_draws: ClassVar[int]  # standard normal actions that a step needs for each row
    targets_follow_actor: ClassVar[bool] = False  # they move only in the actor's updates

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Each setting with the role TENSOR is a buffer of its name."""

    def __init__(self, spaces: Spaces, settings: Settings, device: torch.device | str) -> None:
        super().__init__()
        self.spaces = spaces
        self.settings = settings
        self.device = torch.device(device)
        self.updates = 0
        self.symmetry: Symmetry | None = None  # whoever knows the history's length sets it
        has_own = type(self).observe is not ActorCritic.observe
        parts = (*spaces.actor, *spaces.critic)
        normalizes = settings.normalize_obs or settings.normalize_images
        normalizes |= any(part.standardized for part in parts)
        self.observes = has_own or normalizes or settings.normalize_rewards
        self._keeps_statistics = False
        self._runner = StepRunner(self)
        weight_seed, noise_seed = map(int, np.random.SeedSequence(settings.seed).generate_state(2))
        has_images = any(part.kind == "image" for part in parts)
        shift_limit = settings.image_shift * has_images
        self.noise = Noise(
            noise_seed,
            self.noise_draws,
            spaces.action_dim,
            shift_limit,
            self.device,
            settings.critics,
            settings.drawn_critics,
        )
        values = vars(settings) | {"actor_lr": settings.actor_lr or settings.lr}
        for name in names_with(Role.TENSOR):
            self.register_buffer(name, torch.tensor(float(values[name])), persistent=False)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(weight_seed)
            self._build_networks()
        self.build()
        self.to(self.device)

    @classmethod
    def size(cls, spaces: Spaces, settings: Settings) -> Size:
        """The trained parameters, and an update's work. Our networks are built without memory."""
        device = "cpu" if users_modules(settings) else "meta"
        with torch.device(device), torch.random.fork_rng(devices=[]):
            policy = Policy(spaces, settings, cls.head)
            shared, actor = size_of(policy.inputs), size_of(policy.network)
            inputs = privileged_inputs(spaces, settings, policy.inputs) or policy.inputs
            critics = Critics(inputs, policy.distribution, settings)
        # A forward pass counts 1, and with gradients for its inputs 2, and for its weights too 3.
        delay, drawn = settings.policy_delay, settings.drawn_critics / settings.critics or 1
        critic, batches = size_of(critics), critics.batches_in_a_pass
        flops = (batches * (drawn + 3) + 2 / delay) * critic.flops_per_row
        flops += (batches + 3 / delay) * actor.flops_per_row + (1 + 3) * shared.flops_per_row
        parameters, _, activations = map(sum, zip(shared, actor, critic, strict=True))
        return Size(int(parameters), flops, batches * int(activations))

    def _build_networks(self) -> None:
        spaces, settings = self.spaces, self.settings
        self.acting = Policy(spaces, settings, self.head)
        if settings.spread:
            self.actor.mlp.start_at(self.distribution.quiet_outputs(settings.spread))
        self.privileged = privileged_inputs(spaces, settings, self.acting.inputs)
        inputs = self.privileged or self.acting.inputs
        self.critic = Critics(inputs, self.distribution, settings)
        self.values = (CategoricalValues if settings.atoms else ScalarValues)(settings)
        self.actor_terms = actor_terms(settings, self.head)
        self.target_critic = frozen_copy(self.critic)
        stride = settings.policy_delay if self.targets_follow_actor else 1
        self.averaging_period = TargetPeriod(settings.target_period, stride)
        limits = settings.max_grad_norm, settings.weight_decay
        self.actor_optimizer = Adam(self.actor.parameters(), *limits)
        trained = [*self.critic.parameters(), *self.acting.inputs.parameters()]
        self.critic_optimizer = Adam(trained, *limits, self.critic.unit_weights())

    def build(self) -> None:
        """Add the algorithm's own state."""
        raise NotImplementedError

    def adopt_added_parameters(self) -> None:
        """Once a subclass is built. Each is then trained by the losses that reach it."""
        optimizers = (module for module in self.modules() if isinstance(module, Adam))
        trained = {id(parameter) for optimizer in optimizers for parameter in optimizer.trained}
        added = [parameter for parameter in self.parameters() if id(parameter) not in trained]
        if type(self).step is ActorCritic.step:
            self.critic_optimizer.adopt(added)
            self.actor_optimizer.adopt(added)

    def step(self, batch: Batch, train_actor: bool) -> Metrics:
        rows = len(batch["rewards"])
        batch = with_rows(batch, self.augment)
        state, next_state = self.states(batch)
        with torch.no_grad():
            target = self.compute_target(batch, state, next_state)

        critic_loss, metrics = self.compute_critic_loss(batch, state, next_state, target)
        self.critic_optimizer.minimize(critic_loss, self.lr)
        metrics["critic_loss"] = critic_loss

        if train_actor:
            actor_loss, actor_metrics = self.compute_actor_loss(batch, state, next_state)
            self.actor_optimizer.minimize(actor_loss, self.actor_lr)
            self.after_actor_step(actor_metrics)
            metrics |= actor_metrics | {"actor_loss": actor_loss}

        if train_actor or not self.targets_follow_actor:
            self.move_targets(self.averaging_period.rate(self.tau))
        return {name: x[:rows] if name == "errors" else x for name, x in metrics.items()}

    def augment(self, batch: Batch) -> Batch:
        """The rows to learn from. Any further ones come after those given."""
        return batch

    def compute_target(self, batch: Batch, state: State, next_state: State) -> Tensor:
        """The critics' target. It runs without gradients."""
        raise NotImplementedError

    def compute_critic_loss(
        self, batch: Batch, state: State, next_state: State, target: Tensor
    ) -> tuple[Tensor, Metrics]:
        """The scalar loss that trains the critics, and metrics."""
        raise NotImplementedError

    def compute_actor_loss(
        self, batch: Batch, state: State, next_state: State
    ) -> tuple[Tensor, Metrics]:
        """The scalar loss that trains the actor, and metrics."""
        raise NotImplementedError

    def next_actions(self, batch: Batch, next_state: State) -> Tensor:
        """Those at which the targets are taken."""
        raise NotImplementedError

    def bonus(self, batch: Batch, next_state: State) -> Tensor | float:
        """What the targets add to each step's reward, on average."""
        return 0.0

    def after_actor_step(self, metrics: Metrics) -> None:
        pass

    def move_targets(self, tau: Tensor) -> None:
        polyak_update(self.target_critic, self.critic, tau)

    @property
    def has_users_code(self) -> bool:
        is_ours = type(self).__module__.startswith("learners.")
        is_ours &= self.symmetry is None or self.symmetry.is_table
        return not is_ours or bool(users_modules(self.settings))

    @property
    def actor(self) -> Network:
        return self.acting.network

    @property
    def distribution(self) -> Distribution:
        return self.acting.distribution

    def policy(self) -> Policy:
        return self.acting

    def update_block(self, batches: Batch, should_stop: Callable[[], bool]) -> Metrics:
        return self._runner(batches, should_stop)

    def accelerate(self, batches: Batch, plan: RunnerPlan) -> Acceleration:
        self._runner.accelerate(batches, plan)
        return self._runner

    def set_progress(self, progress: float) -> None:
        """It gets the share of the run that is done, before each block of updates."""
        settings = self.settings
        if settings.lr_schedule != "constant":
            lr = settings.lr_at(progress)
            self.lr.fill_(lr)
            self.actor_lr.fill_(lr * (settings.actor_lr or settings.lr) / settings.lr)

    @contextmanager
    def holding_actor(self, with_statistics: bool) -> Iterator[None]:
        """Updates leave the actor and the temperature as they are, and perhaps its normaliser."""
        lr, self._keeps_statistics = self.actor_lr.clone(), with_statistics
        self.actor_lr.zero_()
        try:
            yield
        finally:
            self.actor_lr.copy_(lr)
            self._keeps_statistics = False

    def update(self, batch: Batch) -> Metrics:
        """One eager update."""
        train_actor = self.begin_update()
        return self.take_step(self.with_noise(batch), train_actor)

    def take_step(self, batch: Batch, train_actor: bool) -> Metrics:
        """`step`, as every runner calls it."""
        metrics = self.step(self._mirrored(batch), train_actor)
        if self.has_users_code:
            return as_metrics(metrics, batch["rewards"].device)
        return {name: value.detach() for name, value in metrics.items()}

    def _mirrored(self, rows: Batch) -> Batch:
        return rows if self.symmetry is None else self.symmetry(rows)

    def begin_update(self) -> bool:
        """Count the next update. True if it trains the actor."""
        self.updates += 1
        if self.updates % STEPS_FROM_TINY_TO_DENORMAL == 0 and self.device.type == "cpu":
            self.actor_optimizer.drop_tiny_numbers()
            self.critic_optimizer.drop_tiny_numbers()
        return self.updates % self.settings.policy_delay == 0

    def with_noise(self, batch: Batch) -> Batch:
        """Add the random numbers of the update that has begun."""
        return {**batch, **next(unstack(self.noise.draw(self.updates, 1, len(batch["rewards"]))))}

    def states(self, batch: Batch) -> tuple[State, State]:
        """The batch's states and next states."""
        states = []
        for prefix, shifts in zip(("", "next_"), batch.get("shifts", (None, None)), strict=True):
            actor = critic = self.acting.inputs(batch[f"{prefix}obs"], shifts)
            if self.privileged is not None:
                critic = self.privileged(batch[f"{prefix}critic"], shifts)
            states.append(State(*self.acting.inputs.for_sides(actor, critic)))
        return states[0], states[1]

    def policy_actions(self, state: State, noise: Tensor | None = None) -> Tensor:
        """As they are stored, with the actor's gradient. Without noise they are deterministic."""
        outputs = self.actor(state.actor)
        if noise is None:
            return self.distribution.act(outputs)
        return self.distribution.draw(outputs, noise).actions

    def features(self, state: State) -> Tensor:
        """[batch, feature_size]: the state as the critics' trunk gets it from their encoder."""
        return self.critic.encode(state.critic, None)

    @property
    def feature_size(self) -> int:
        return self.critic.encoders.width

    def q_values(self, state: State, actions: Tensor) -> Tensor:
        """[critics, batch], for scalar and categorical critics alike."""
        return self.values.q(self.critic(state.critic, actions))

    def target_q_values(self, state: State, actions: Tensor) -> Tensor:
        """The same, of the target critics."""
        return self.values.q(self.target_critic(state.critic, actions))

    def fitted_outputs(self, batch: Batch, state: State, next_state: State) -> Tensor:
        """The critics' outputs for the batch's own actions."""

        def next_pairs() -> tuple[Features, Tensor]:
            return next_state.critic, self.next_actions(batch, next_state)

        outputs = self.critic.by_option(state.critic, batch["actions"], beside=next_pairs)
        state.fitted = outputs.detach()
        return self.critic.taken(outputs, batch["actions"])

    def outputs_for_actor(self, state: State, actions: Tensor) -> Tensor:
        """By option. Critics that take no action as an input have given them all already."""
        if state.fitted is not None and not self.distribution.critic_inputs:
            return state.fitted
        return self.critic.by_option(state.critic, actions)

    def target_outputs(
        self, batch: Batch, state: State, next_state: State, actions: Tensor
    ) -> Tensor:
        """Those of the target critics that this update has drawn, for the next states."""
        fitted, members = (state.critic, batch["actions"]), batch.get("members")
        return self.target_critic.by_option(next_state.critic, actions, members, lambda: fitted)

    def with_terms(
        self, loss: Tensor, batch: Batch, next_state: State, outputs: Tensor, values: Tensor
    ) -> tuple[Tensor, Metrics]:
        """An actor's own loss, with all that the settings add to it."""
        acted = Acted(
            batch, self.distribution, outputs, values, lambda: self.actor(next_state.actor)
        )
        metrics: Metrics = {}
        for term in self.actor_terms:
            loss, more = term(loss, acted)
            metrics |= more
        return loss, metrics

    def observe(self, rows: Batch) -> None:
        """Count new rows, given on the host, into the statistics."""
        rows = self._mirrored(rows)
        if not self._keeps_statistics:
            self.acting.inputs.observe(rows["obs"])
        if self.privileged is not None:
            self.privileged.observe(rows["critic"])
        if self.values.normalizer is not None:
            self.values.normalizer.observe(rows)

    def load_weights(self, state: Mapping[str, Any]) -> None:
        """Take another learner's state, less its optimisers and its count of updates."""

        def is_kept(name: str) -> bool:
            return name == "_extra_state" or name.rpartition(".")[0] in optimizers

        optimizers = {name for name, module in self.named_modules() if isinstance(module, Adam)}
        own = {name: value for name, value in self.state_dict().items() if is_kept(name)}
        self.load_state_dict({name: x for name, x in state.items() if not is_kept(name)} | own)

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor that a step reads or writes, the batch apart."""
        return {**dict(self.named_parameters()), **dict(self.named_buffers())}

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self.tensors().values())

    def get_extra_state(self) -> dict[str, Any]:
        return {"updates": self.updates}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.averaging_period.resume_at(self.updates)


AnyNetwork = TypeVar("AnyNetwork", bound=Network)


def frozen_copy(network: AnyNetwork) -> AnyNetwork:
    return copy.deepcopy(network).requires_grad_(False)
