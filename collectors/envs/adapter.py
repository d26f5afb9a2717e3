"""The one place that turns a vector env's steps into transitions, in every autoreset mode."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from collectors.envs import corrections, infos, instances
from collectors.envs.batched import resets
from collectors.envs.batched.driver import Driver
from collectors.envs.batched.wrapping import batch_attributes
from collectors.envs.checks import FormError, as_array, as_flags, info_entry
from collectors.envs.describe import (
    Bounds,
    SpaceOptions,
    describe,
    unused_groups_warning,
)
from collectors.envs.episodes import EpisodeTally, as_episodes
from collectors.envs.last_rows import NO_ENVS, RESETS_AT_ONCE, Found, LastRows, lost_error
from collectors.envs.members import Batched, Singles
from collectors.envs.observations import (
    ObservationReader,
    Views,
    require_finite,
    rows_of,
    with_rows,
)
from collectors.envs.single.serial import SerialEnvs
from collectors.envs.spaces import Spaces
from collectors.envs.window import Window
from collectors.errors import UnusableEnvError
from collectors.progress import Progress
from collectors.support.isolation import EnvScope, seed_global_generators
from collectors.support.tree import to_numpy


@dataclass(frozen=True)
class StepOptions:
    autoreset: str | None = None
    checked: bool = False  # a vector of `CheckedEnv`s, and no env that is batched itself
    time_limit: int | None = None  # one that the env does not keep itself
    success_keys: Sequence[str] = infos.SUCCESS_KEYS  # the first that an info has counts
    success_on_any_step: bool = False
    needs_final_obs: bool = False  # even where nothing is bootstrapped from it
    info_keys: Sequence[str] = ()
    intervention_key: str | None = None
    tries_seeds: bool = False
    stage_keys: Sequence[str] = ()  # the numbers that stages add to infos


class Transitions(NamedTuple):
    """Arrays with a row for each env. They are copies, whatever the env does with its own."""

    actions: np.ndarray
    next_views: Views  # the true next observations
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # never set together with `terminated`
    valid: np.ndarray | None  # false where a row must not be stored; None if all are valid
    endings: "Endings | None"
    fields: dict[str, np.ndarray] | None = None  # those of `Envs.row_fields`


class Endings(NamedTuple):
    envs: np.ndarray  # those whose episodes ended
    figures: np.ndarray  # of these episodes, as `EpisodeTally` gives them
    lost: np.ndarray  # the envs that timed out without a final observation, and so without a row
    not_finite: int  # how many terminated with such values, which were replaced

    def lengths(self) -> Iterator[tuple[int, int]]:
        """Each env, with the length of its episode."""
        return zip(
            self.envs.tolist(), (one.length for one in as_episodes(self.figures)), strict=True
        )


class Envs:
    """Call `restart` once, then `observe` and `step` in turn, all inside `scope`."""

    def __init__(
        self,
        vector_env: Any,
        space_options: SpaceOptions,
        options: StepOptions,
        scope: EnvScope | None = None,
    ) -> None:
        self._env, self._options, self.scope = vector_env, options, scope or EnvScope()
        self._warnings: list[str] = []
        self.steps, self._is_open = 0, True
        instances.claim(vector_env, self)
        try:
            self.count, self.spaces, self.wrapper_names = self._describe(space_options)
            self.members: Singles | Batched = (
                Singles(vector_env)
                if options.checked
                else Batched(vector_env, self.spaces, options.time_limit)
            )
            self._mode = resets.autoreset_mode(vector_env, options.autoreset)
            self._reader = ObservationReader(self.spaces, self.count, flat=options.checked)
            keys = [*options.success_keys, *options.info_keys]
            keys += filter(None, [options.intervention_key])
            self._driver = Driver(vector_env, self.spaces, self.count, keys, options.checked)
            self._partial_reset = self._find_partial_reset()
            self._last_rows = LastRows(self._mode, self._reader, options.needs_final_obs)
            if self._mode == "no_final_obs":
                self._last_rows.allow_missing()
            if options.tries_seeds:
                self._warn(resets.seed_warning(self._driver.trial(self._reader)))
        except BaseException:
            self._close()
            raise
        self._tally = EpisodeTally(self.count)
        self._window = Window(self.spaces, self.count) if self.spaces.history else None
        key = options.intervention_key
        self._corrections = (
            corrections.Corrections(self.spaces, key, self.members.converts_corrections)
            if key
            else None
        )
        self.row_fields = corrections.ROW_FIELDS if key else None  # beyond a transition's own
        self.around_reset: Callable[[], AbstractContextManager[object]] = nullcontext
        self._count_steps = self.find_attribute("set_step_count")
        self._share: float | None = None
        self._seed: int | None = None
        # Masks, or None for no env: those that ended in the last step, and those for us to reset.
        self._ended: np.ndarray | None = None
        self._to_reset: np.ndarray | None = None
        self._valid: np.ndarray | None = None
        self._info: Any = {}
        self._views: Views = {}
        self._as_returned = False  # whether the views hold what the env returned last

    def restart(self, seed: int) -> None:
        """Have the next `observe` begin new episodes everywhere."""
        self._seed = seed

    def set_progress(self, progress: Progress) -> None:
        if self._count_steps:
            self._count_steps(progress.steps_per_env)
        if self.members.follows_progress and (share := round(progress.share, 3)) != self._share:
            self.members.set_progress(share)
            self._share = share

    @property
    def inside_episode(self) -> bool:
        return self._seed is None and bool(self._tally.lengths.any())

    def observe(self) -> Views:
        """What is stored. Resets happen here, so an episode never begins before a wait."""
        try:
            if self._seed is not None:
                seed_global_generators(self._seed)
                with self.around_reset():
                    self._reset_all(seed=self._seed)
            elif self._to_reset is not None:
                with self.around_reset():
                    self._reset_some(self._to_reset)
        except FormError as error:
            raise error.at("the batched env, in a reset", self.steps) from None
        return self._views

    def actor_input(self, on_device: bool = False) -> Any:
        """Ask once between `observe` and `step`. `on_device` takes a simulator's own tensors."""
        if self._window is not None:
            return self._window.push(self._views["obs"], self._tally.lengths == 0)
        tensors = self._driver.actor_input() if on_device and self._as_returned else None
        return self._views["obs"] if tensors is None else tensors

    def step(self, actions: Any) -> Transitions:
        """The actions are as they are stored, in an array or a tensor."""
        self.steps += 1
        try:
            transitions = self._transitions(*self._driver.step(actions))
        except FormError as error:
            raise error.at("the batched env", self.steps) from None
        if self._window is not None:
            self._window.actions[:] = transitions.actions
        return transitions

    def episodes_so_far(self, envs: np.ndarray) -> np.ndarray:
        if not self._options.success_on_any_step:
            self._tally.successes = self._success()
        return self._tally.figures(envs)

    def logged_values(self, envs: np.ndarray | None = None) -> Iterator[tuple[str, Any]]:
        """Of the last step, by tag. A mask may choose among the envs whose rows were valid."""
        chosen = self._valid if envs is None else envs
        logged = {f"info/{key}": self._info_values(key) for key in self._options.info_keys}
        if infos.LATE in self._options.stage_keys:
            logged[infos.LATE] = self._info_values(infos.LATE)
        logged |= {f"env/{name}": values for name, values in infos.figures_in(self._info).items()}
        for tag, values in (
            logged | (self._corrections.logged if self._corrections else {})
        ).items():
            masked = chosen is not None and np.shape(values) == chosen.shape
            yield tag, to_numpy(values)[chosen] if masked else values

    def take_warnings(self) -> list[str]:
        taken, self._warnings = self._warnings, []
        return taken

    @property
    def device(self) -> str:
        """Of the env's tensors."""
        return str(self._driver.device)

    @property
    def time_limit(self) -> int | None:
        """In frames."""
        return self.members.time_limit

    @property
    def bounds(self) -> dict[str, Bounds]:
        return self.members.bounds()

    @property
    def frames_per_second(self) -> float | None:
        return (getattr(self._env, "metadata", None) or {}).get("render_fps")

    def render(self) -> Any:
        """The first env's picture, or one of them all if that is what a batched env gives."""
        frames = self._env.render()
        frame = frames[0] if isinstance(frames, list | tuple) or np.ndim(frames) == 4 else frames
        return to_numpy(frame)

    @property
    def first_env(self) -> Any:
        """None unless the envs are single ones in this process."""
        return self._env.envs[0] if isinstance(self._env, SerialEnvs) else None

    def find_attribute(self, name: str) -> Any:
        """Of the first env or any wrapper around it. None if it has none in this process."""
        return instances.find_attribute(self._env, name)

    def close(self) -> None:
        if self._is_open:
            with self.scope:
                self._close()

    def _close(self) -> None:
        self._is_open = False
        instances.release(self._env)
        try:
            if hasattr(self._env, "close"):
                self._env.close()
        except (Exception, SystemExit) as error:  # all that was learnt stands
            warnings.warn(f"the env failed while it was closed: {error!r}", stacklevel=1)

    def _describe(self, options: SpaceOptions) -> tuple[int, Spaces, tuple[str, ...]]:
        if self._options.checked:
            first, *others = self._env.get_attr("described")
            for number, spaces in enumerate(others, 1):
                if spaces != first:
                    raise UnusableEnvError(
                        f"env {number} has {spaces}, but env 0 has {first}. "
                        "All need the same spaces"
                    )
            return self._env.num_envs, first, self._env.get_attr("wrapper_names")[0]
        count, observation_space, action_space = batch_attributes(self._env)
        spaces = describe(observation_space, action_space, options)
        self._warn(unused_groups_warning(observation_space, spaces, options))
        return count, spaces, instances.wrapper_names(self._env)

    def _warn(self, message: str | None) -> None:
        self._warnings += [message] if message else []

    def _find_partial_reset(self) -> resets.PartialReset | None:
        if self._options.checked:
            return resets.by_mask
        if not (self._mode == "disabled" or self._options.time_limit):
            return None
        trial = self._driver.trial(self._reader)
        return resets.find_partial_reset(self._env, trial, required=self._mode == "disabled")

    def _reset_all(self, **arguments: Any) -> None:
        self._views = self._reader.read(self._driver.reset(**arguments))
        self._reader.require_valid(self._views, self.steps)
        self._tally.begin(slice(None))
        self._seed = self._ended = self._to_reset = None
        self._as_returned = True

    def _reset_some(self, mask: np.ndarray) -> None:
        if self._partial_reset is None:
            self._reset_all()
            return
        envs = np.flatnonzero(mask)
        rows = rows_of(self._reader.read(self._driver.reset_some(self._partial_reset, mask)), envs)
        self._reader.require_valid(rows, self.steps, envs)
        self._views, self._to_reset = with_rows(self._views, envs, rows), None
        self._as_returned = False

    def _transitions(
        self, actions: Any, obs: Any, rewards: Any, terminated: Any, truncated: Any, info: Any
    ) -> Transitions:
        self._info, shape, tally = info, (self.count,), self._tally
        exact_rewards = as_array(rewards, shape, float, "reward")
        with np.errstate(over="ignore"):
            is_staged = infos.STORED_REWARD in self._options.stage_keys
            rewards = (info[infos.STORED_REWARD] if is_staged else exact_rewards).astype(np.float32)
        terminated = as_flags(terminated, shape, "terminated")
        ended = terminated | as_flags(truncated, shape, "truncated")
        before, self._views, self._as_returned = self._views, self._reader.read(obs), True

        self._valid = valid = None
        if self._mode == "next_step" and self._ended is not None:  # those have only been reset
            self._valid = valid = ~self._ended
            ended &= valid
            terminated &= valid
            exact_rewards[self._ended] = rewards[self._ended] = 0
        self._ended = ended if np.count_nonzero(ended) else None
        next_views, lost, not_finite = self._views, NO_ENVS, 0
        if self._ended is not None:
            envs = np.flatnonzero(ended)
            next_views, lost, not_finite = self._find_last_rows(envs, terminated, before, rewards)
            if not_finite:
                exact_rewards[envs] = rewards[envs]
            if len(lost):
                valid = np.ones(self.count, bool)
                valid[lost] = False
        require_finite("reward", rewards, self.steps)
        self._reader.require_valid(self._views, self.steps)

        actions, fields = to_numpy(actions), None
        if self._corrections is not None:
            applied = self._info_values(self._corrections.key, self._corrections.columns)
            actions, corrected = self._corrections.apply(actions, applied.T)
            tally.helped |= corrected
            fields = {corrections.CORRECTED: corrected}
            if self.steps == corrections.PATIENCE:
                singles = self._env if self._options.checked else None
                self._warn(self._corrections.unseen_warning(info, singles))
        tally.returns += exact_rewards
        tally.lengths += 1 if self._valid is None else self._valid
        if self._options.success_on_any_step:
            tally.successes = np.fmax(tally.successes, self._success())
        self._to_reset = self._ended if self._mode == "disabled" else None
        dones = ended
        if self._options.time_limit:
            ended, dones = self._apply_time_limit(ended, self._options.time_limit)
        endings = None
        if self._ended is not None or self._to_reset is not None:
            envs = np.flatnonzero(ended)
            endings = Endings(envs, self.episodes_so_far(envs), lost, not_finite)
            tally.begin(dones)
        truncated = dones & ~terminated
        return Transitions(
            actions, next_views, rewards, terminated, truncated, valid, endings, fields
        )

    def _find_last_rows(
        self, envs: np.ndarray, terminated: np.ndarray, before: Views, rewards: np.ndarray
    ) -> Found:
        if self._options.checked:
            may_be_cut = infos.CUT_SHORT in self._options.stage_keys
            cut = envs[self._info[infos.CUT_SHORT][envs] > 0] if may_be_cut else NO_ENVS
            return Found(self._views, cut)
        step = before, self._views, rewards, self._info, self.steps
        found = self._last_rows.find(envs, terminated[envs], *step)
        if len(found.lost) == self.count and not self._tally.lengths.any():
            raise lost_error("or make its episodes longer than one step")
        if found.not_finite and self._mode not in RESETS_AT_ONCE:
            self._views, self._as_returned = found.next_views, False
        return found

    def _apply_time_limit(self, ended: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """The envs whose episodes have ended, and those with any that a reset of all will cut."""
        timed_out = (self._tally.lengths >= limit) & ~ended
        if not np.count_nonzero(timed_out):
            return ended, ended
        self._to_reset = timed_out if self._to_reset is None else self._to_reset | timed_out
        ended = ended | timed_out
        return ended, ended if self._partial_reset else np.ones(self.count, bool)

    def _info_values(
        self, key: str, read: Callable[[Any, str, int], np.ndarray] = infos.info_column
    ) -> np.ndarray:
        """The last step's number under this info key for each env, or NaN where there is none."""
        values = read(self._info, key, self.count)
        if (
            self._mode in RESETS_AT_ONCE
            and self._ended is not None
            and (final := info_entry(self._info, infos.FINAL_INFO)[0]) is not None
        ):
            values = np.where(self._ended, read(final, key, self.count), values)
        return values if self._valid is None else np.where(self._valid, values, np.nan)

    def _success(self) -> np.ndarray:
        found = map(self._info_values, self._options.success_keys)
        return reduce(lambda first, other: np.where(np.isnan(first), other, first), found)
