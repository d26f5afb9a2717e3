"""The envs that a run needs beside its collectors': for evaluation, and for hindsight's rules."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

from collectors.collector import ActingPolicy
from collectors.envs.adapter import Envs
from collectors.envs.single.trials import require_own_worlds
from collectors.envs.spaces import Spaces
from collectors.evaluation import EvaluationPlan
from collectors.goals import goal_functions
from collectors.progress import Progress
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.collection.interface import Collection
from offpolicy.collection.seeds import EVALUATION_SEED, seed_for
from offpolicy.config.schema import decision_discount
from offpolicy.console import warn
from offpolicy.errors import ConfigError, EnvCrashError
from offpolicy.evaluation.background import BackgroundPlayer
from offpolicy.evaluation.clips import Clips
from offpolicy.evaluation.evaluator import Evaluator, LocalPlayer, check_env_fits
from offpolicy.training.stores.goal_rules import GoalRules


class EnvsAside:
    """They are built at once, so that a mistake in eval.env_kwargs shows before training."""

    def __init__(
        self,
        setup: EnvSetup,
        spaces: Spaces,
        collection: Collection,
        background: BackgroundPlayer | None,
        stack: ExitStack,
    ) -> None:
        self._setup, self._settings, self._stack = setup, setup.config.eval, stack
        self._collection, self._background = collection, background
        # The same episodes each time, so that chance in the starts does not pick the best policy.
        self._seed = seed_for(setup.config.seed, EVALUATION_SEED)
        try:
            self._evaluation_envs = self._build_for_evaluation(spaces)
        except EnvCrashError as error:  # the collectors' batches are just like it, and are built
            if not setup.mode.is_batched or self._settings.env_kwargs:
                raise
            raise ConfigError(
                "the collector's env was built, but a second one for evaluation failed "
                f"({str(error).splitlines()[-1]}). If the simulator allows only one, set "
                "env.single_instance=true, and evaluation will borrow the collector's"
            ) from error

    def evaluator(
        self,
        policy: ActingPolicy,
        progress: Callable[[int], Progress],
        should_stop: Callable[[], bool],
    ) -> Evaluator:
        setup, envs, clips = self._setup, self._evaluation_envs, None
        plan = EvaluationPlan(setup.evaluation_episodes, self._settings.max_steps, self._seed)

        def plans(step: int) -> EvaluationPlan:
            return replace(plan, progress=progress(step), gamma=decision_discount(setup.config))

        if self._settings.video:
            filmed = setup.for_rendering("rgb_array", beside_evaluation=True)
            clips = Clips(filmed, policy, should_stop)
        if self._background is not None:
            self._background.start(policy, clips)
            return Evaluator(self._background, plans, None, should_stop, in_background=True)
        player = LocalPlayer(envs, policy) if envs else self._collection
        return Evaluator(player, plans, clips, should_stop)

    def goal_rules(self) -> GoalRules | None:
        """From an env that this process holds anyway, if one is like the training's."""
        if not self._setup.config.replay.hindsight:
            return None
        alike = None if self._settings.env_kwargs else self._evaluation_envs
        held = filter(None, (alike, self._collection.local_envs))
        envs = next((one for one in held if self._setup.mode.is_batched or one.first_env), None)
        with attribute_errors_to("the env for hindsight"):
            envs = envs or self._stack.enter_context(closing(self._setup.for_hindsight().build()))
            goals = goal_functions(envs, self._seed)
        for message in goals.warnings:
            warn(message)
        return GoalRules(goals)

    def _build_for_evaluation(self, spaces: Spaces) -> Envs | None:
        if self._background is not None:
            if info := self._background.describe():
                check_env_fits(info.spaces, spaces)
            return None
        if self._setup.mode.evaluation_borrows or not self._settings.episodes:
            return None
        with attribute_errors_to("evaluation"):
            envs = self._stack.enter_context(closing(self._setup.for_evaluation().build()))
        check_env_fits(envs.spaces, spaces)
        inline = self._collection.local_envs
        if inline and inline.first_env and envs.first_env:
            with attribute_errors_to("evaluation"), inline.scope:
                remedy = "Set collectors.count=1, or eval.background=true"
                require_own_worlds(inline.first_env, envs.first_env, remedy)
        return envs
