"""`train.critic_warmup`: new critics would ruin a good actor, so they learn its values first."""

from contextlib import AbstractContextManager, nullcontext

from learners.actor_critic import ActorCritic
from learners.interface import Learner
from offpolicy.errors import ConfigError


class CriticWarmup:
    def __init__(self, learner: Learner, updates: int, actor_is_trained: bool) -> None:
        """A trained actor also keeps its normaliser, whereas a new one has yet to get any."""
        self._learner, self._updates, self._actor_is_trained = learner, updates, actor_is_trained
        if updates and not isinstance(learner, ActorCritic):
            raise ConfigError(
                "train.critic_warmup cannot hold the actor of a learner that makes its own "
                "updates. Subclass SAC or TD3, or set it to 0"
            )

    def limit(self, wanted: int) -> int:
        """A block of updates lies wholly before the warm-up's end, or after it."""
        left = self._updates - self._learner.updates
        return min(wanted, left) if left > 0 else wanted

    def holding(self) -> AbstractContextManager[None]:
        if isinstance(learner := self._learner, ActorCritic) and learner.updates < self._updates:
            return learner.holding_actor(self._actor_is_trained)
        return nullcontext()
