"""The learner's settings, and the one way in which any setting is declared.

The config's schema, the compile cache's key, the rules for resuming and the report's groups are all
derived from these declarations. A field's name and default are part of the checkpoint's format: a
stored run lacks the fields that were added later, so a new default must mean "as before".
"""

import copy
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from enum import Enum, auto
from typing import Any, Literal, NamedTuple, TypeAlias

from learners.schedules import Curve, Decay

Activation: TypeAlias = Literal["relu", "silu"]
# What these settings may name, beside a user's `module:Class`.
OUR_MODULES = {"network": ("mlp", "residual"), "encoder": ("auto", "gru")}


class Role(Enum):
    """What a setting bears on. Without a role, a value is compiled into the update."""

    NETWORKS = auto()  # it shapes the networks or their outputs, so stored weights depend on it
    TENSOR = auto()  # the step reads it from the learner's tensor of the same name
    HOST = auto()  # only code outside the step reads it, such as a part that fills its own tensor
    ACTING = auto()  # only collectors follow it
    DERIVED = auto()  # the run fills it in, so it is no key of the `algo` section


class Range(NamedTuple):
    accepts: Callable[[float], bool]
    description: str


def at_least(low: float) -> Range:
    return Range(lambda value: value >= low, f"at least {low}")


def between(low: int, high: int) -> Range:
    return Range(lambda value: low <= value <= high, f"at least {low} and at most {high:,}")


POSITIVE = Range(lambda value: value > 0, "above 0")
SHARE = Range(lambda value: 0 <= value <= 1, "between 0 and 1")
POSITIVE_SHARE = Range(lambda value: 0 < value <= 1, "above 0 and at most 1")
# Actions lie within ±1, so no policy has the entropy of a Gaussian that is wider than 0.48.
SPREAD = Range(lambda value: 0 < value <= 0.45, "above 0 and at most 0.45")


def setting(default: Any, meaning: str, *traits: Range | Enum, has_auto: bool = False) -> Any:
    """A dataclass field. `traits` are its range, if it has one, and its roles.

    With `has_auto`, a config has `auto` by default. Unless loading decides that, it means None.
    """
    metadata = {
        "meaning": meaning,
        "range": next((trait for trait in traits if isinstance(trait, Range)), None),
        "roles": frozenset(trait for trait in traits if isinstance(trait, Enum)),
        "has_auto": has_auto,
    }
    return field_with(default, metadata)


def field_with(default: Any, metadata: Any) -> Any:
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def has_role(declared: Field[Any], *roles: Enum) -> bool:
    return not declared.metadata["roles"].isdisjoint(roles)


@dataclass(frozen=True)
class Settings:
    """The `algo` section of docs/config.md, with every `auto` decided or None."""

    gamma: float = setting(0.99, "the discount", SHARE, Role.TENSOR)
    tau: float = setting(0.005, "how far the targets move", POSITIVE_SHARE, Role.TENSOR)
    lr: float = setting(3e-4, "the step size", POSITIVE, Role.TENSOR)
    actor_lr: float | None = setting(None, "the actor's own step size", POSITIVE, Role.TENSOR)
    lr_schedule: Curve = setting("constant", "how the step sizes fall", Role.HOST)
    final_lr: float = setting(0.0, "the last step size", at_least(0), Role.HOST)
    max_grad_norm: float | None = setting(None, "where a gradient is clipped", POSITIVE)
    weight_decay: float = setting(0.0, "AdamW's decay", at_least(0))
    target_period: int = setting(1, "the updates between the targets' moves", at_least(1))
    critics: int = setting(2, "the number of critics", between(1, 1000), Role.NETWORKS)
    target_critics: int | None = setting(None, "the critics drawn for a target", at_least(1))
    network: str = setting("mlp", "the kind of trunk", Role.NETWORKS)
    encoder: str = setting("auto", "what reads the observation", Role.NETWORKS)
    shared_encoder: bool = setting(False, "whether both sides use one encoder", Role.NETWORKS)
    hidden: tuple[int, ...] = setting((256, 256), "the layers' widths", at_least(1), Role.NETWORKS)
    actor_hidden: tuple[int, ...] | None = setting(
        None, "the actor's own widths", at_least(1), Role.NETWORKS
    )
    policy_delay: int = setting(
        1, "the critic updates for each actor update", at_least(1), Role.HOST, has_auto=True
    )
    normalize_obs: bool = setting(False, "whether inputs are standardised", Role.NETWORKS)
    damp_sparse_obs: bool = setting(False, "whether mostly zero inputs are damped", Role.NETWORKS)
    normalize_images: bool = setting(False, "whether bytes are standardised too", Role.NETWORKS)
    normalize_rewards: bool = setting(False, "whether rewards are rescaled", Role.NETWORKS)
    critic_activation: Activation = setting("relu", "the critics' activation", Role.NETWORKS)
    layer_norm: bool = setting(False, "whether the critics normalise layers", Role.NETWORKS)
    batch_norm: bool = setting(False, "whether the critics normalise by batch", Role.NETWORKS)
    pessimism: float = setting(1.0, "the weight of the critics' minimum", SHARE, Role.HOST)
    atoms: int | None = setting(None, "a categorical critic's size", at_least(2), Role.NETWORKS)
    value_limit: float = setting(25.0, "the atoms' range", POSITIVE, Role.NETWORKS, Role.HOST)
    image_shift: int = setting(4, "the largest random shift of an image", between(0, 1000))
    alpha: float | None = setting(
        None, "a fixed entropy coefficient", at_least(0), Role.HOST, has_auto=True
    )
    initial_alpha: float = setting(1.0, "the first entropy coefficient", POSITIVE, Role.HOST)
    target_entropy: float | None = setting(None, "the entropy to hold", Role.HOST, has_auto=True)
    target_entropy_scale: float = setting(1.0, "a factor on the automatic entropy", Role.HOST)
    spread: float | None = setting(None, "the first spread of actions", SPREAD, Role.HOST)
    final_spread: float | None = setting(None, "the last spread of actions", SPREAD, Role.HOST)
    entropy_backup: bool = setting(True, "whether targets include the entropy")
    bc_weight: float = setting(0.0, "the weight of cloning demonstrations", at_least(0))
    smoothness: float = setting(0.0, "the weight of the change between actions", at_least(0))
    symmetry: str | None = setting(None, "the mirror of inputs and actions")
    exploration_noise: float = setting(0.1, "TD3's action noise", at_least(0), Role.ACTING)
    target_noise: float = setting(0.2, "TD3's smoothing noise", at_least(0), Role.TENSOR)
    target_noise_clip: float = setting(0.5, "the smoothing noise's bound", at_least(0), Role.TENSOR)
    saturation_penalty: float | None = setting(
        None, "TD3's pull on its actions before tanh", at_least(0), has_auto=True
    )
    kwargs: dict[str, Any] = setting({}, "the arguments of your own learner")
    bf16: bool = setting(False, "whether hidden products are rounded", Role.DERIVED)
    seed: int = setting(0, "the seed of weights and noise", Role.DERIVED, Role.HOST)

    def lr_at(self, progress: float) -> float:
        return Decay(self.lr_schedule, self.lr, self.final_lr).at(progress)

    @property
    def names_entropy(self) -> bool:
        """Otherwise the target follows from any spread."""
        return self.target_entropy is not None or self.target_entropy_scale != 1

    def spread_at(self, progress: float) -> float | None:
        if self.spread is None:
            return None
        return Decay("linear", self.spread, self.final_spread or self.spread).at(progress)

    @property
    def drawn_critics(self) -> int:
        """How many are drawn for each target, or 0 if it takes them all."""
        return 0 if self.target_critics in (None, self.critics) else self.target_critics or 0

    @property
    def saturation_weight(self) -> float:
        """A residual actor's last layer sees inputs of unit variance, so its outputs grow fast."""
        if self.saturation_penalty is None:
            return 1e-3 if self.network == "residual" else 0.0
        return self.saturation_penalty


def names_with(*roles: Role) -> list[str]:
    return [declared.name for declared in fields(Settings) if has_role(declared, *roles)]


def users_modules(settings: Any) -> dict[str, str]:
    """Their names by config key, from a `Settings` or from a config's `algo`."""
    names = {key: getattr(settings, key) for key in OUR_MODULES}
    return {f"algo.{key}": name for key, name in names.items() if name not in OUR_MODULES[key]}
