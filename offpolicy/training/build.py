"""Builds a run from its parts, once the envs have told their spaces."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from collectors.collector import CollectorOptions
from collectors.envs.adapter import Envs
from collectors.envs.describe import stand_in_warning
from collectors.envs.spaces import Spaces
from learners.acting.policy import acting_copy, loaded_copy, packed_weights
from learners.interface import Learner
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.collection.interface import Collection, Watch
from offpolicy.collection.pacer import Pacer, Schedule
from offpolicy.collection.worker import CollectorReport, CollectorSetup, EnvInfo
from offpolicy.config.identity import learning_settings
from offpolicy.config.schema import Config
from offpolicy.console import say, warn
from offpolicy.errors import ConfigError
from offpolicy.evaluation.clips import Clips, require_filmable
from offpolicy.evaluation.evaluator import Evaluator
from offpolicy.monitoring.metrics import MetricsTracker
from offpolicy.monitoring.progress import Progress
from offpolicy.monitoring.timeline import write_timeline
from offpolicy.monitoring.writers import LogWriter
from offpolicy.replay.hindsight import RewardFunction
from offpolicy.shared.weights import WeightsBoard
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.storage.run_folder import TRACE
from offpolicy.tracing import Tracer
from offpolicy.training import device as hardware
from offpolicy.training import pacing, preflight, start
from offpolicy.training.batch_source import BatchSource
from offpolicy.training.loop import Run
from offpolicy.training.milestones import Milestones, OnMetrics
from offpolicy.training.preflight import check_config_fits, check_env_fits
from offpolicy.training.state import RunState
from offpolicy.training.stop import StopRequest
from offpolicy.training.threads import ThreadBudget
from offpolicy.training.updater import Updater
from offpolicy.transfer.readback import Readback
from offpolicy.transfer.streams import streams_for


@dataclass
class Assembly:
    """Whatever needs closing is put on `stack`."""

    config: Config
    run_dir: Path
    job: EnvSetup
    collection: Collection
    stop: StopRequest
    stack: ExitStack

    def build(self, ready: EnvInfo, device: torch.device, on_metrics: OnMetrics | None) -> Run:
        config, spaces = self.config, ready.spaces
        self.size = check_config_fits(config, ready)
        if message := stand_in_warning(spaces, self.job.options):
            warn(message)
        self.stack.enter_context(hardware.tuned_process(device))
        flops = self.size.flops_per_row * config.algo.batch_size
        cores = ThreadBudget(config, flops if device.type == "cpu" else 0)
        bf16 = hardware.use_bf16(config, device, flops)
        eval_envs = self._evaluation_envs(spaces)
        learner = start.new_learner(config, spaces, device, bf16)
        state = self._state(learner, spaces, flops, threaded=cores.max_threads > 1)

        watch = Watch(self.collection, self.stop)
        play: Any = self.collection.evaluate
        if eval_envs is not None:
            play = Evaluator(eval_envs, acting_copy(learner.policy()), state.board, watch)
        clips = self._clips(state, watch) if config.eval.video else None
        logs = self.stack.enter_context(closing(LogWriter(self.run_dir, state.step)))
        logs.write_settings(learning_settings(config) | {"seed": config.seed}, str(self.run_dir))
        progress = self.stack.enter_context(closing(Progress(config.train.total_steps)))
        milestones = Milestones(state, logs, progress, play, clips, on_metrics, ready.num_envs)
        lead = pacing.lead_for(config, ready.num_envs)
        run = Run(state, self.collection, milestones, cores, watch, lead)
        self._start_collectors(run, ready.num_envs)
        precision = "bf16" if bf16 else "fp32"
        name = config.algo.name.rpartition(":")[2].upper()
        say(f"{name} on {device} in {precision}, writing to {self.run_dir}")
        return run

    def _state(self, learner: Learner, spaces: Spaces, flops: float, threaded: bool) -> RunState:
        config, total = self.config, self.config.train.total_steps
        compute_reward = self._reward_function()
        replay, counters, with_replay = self._restore(learner, spaces)
        env_steps = counters.get("env_steps", 0)
        before = Schedule(**counters["schedule"]) if counters else None
        schedule = pacing.schedule_for(config, len(replay.ring), env_steps, learner.updates, before)
        if schedule.anchor_steps >= total > env_steps:
            warn(f"the run ends at step {total:,}, inside its warm-up, so it will make no update")
        random_until = 0 if learner.updates or config.init_from else schedule.anchor_steps

        plan = hardware.runner_plan(
            config, schedule.updates_due(total) - learner.updates, flops, threaded
        )
        checkpoints = Checkpoints(self.run_dir, config.checkpoint.keep)
        self.stack.callback(checkpoints.close)
        streams, monitor = streams_for(learner.device), MetricsTracker()
        feed = BatchSource(config, replay.ring, replay.sampler, streams, compute_reward)
        board = WeightsBoard(len(packed_weights(learner.policy())))
        updater = Updater(learner, feed, Readback(streams), board, monitor, plan, self.stop)
        self.stack.callback(updater.close)
        state = RunState(
            config=config,
            run_dir=self.run_dir,
            spaces=spaces,
            stop=self.stop,
            updater=updater,
            learner=learner,
            source=feed,
            board=board,
            replay=replay,
            pacer=Pacer(replay.ring, config.collectors.count or 1, env_steps, random_until, total),
            schedule=schedule,
            monitor=monitor,
            checkpoints=checkpoints,
        )
        if counters:
            state.restore(counters, with_replay)
        return state

    def _evaluation_envs(self, spaces: Spaces) -> Envs | None:
        """Built now, so that a mistake in eval.env_kwargs shows before training."""
        if self.config.env.single_instance or not self.config.eval.episodes:
            return None
        with attribute_errors_to("evaluation"):
            envs = self.job.for_evaluation(self.config).build()
        self.stack.callback(envs.close)
        check_env_fits(envs.spaces, spaces)
        return envs

    def _clips(self, state: RunState, watch: Watch) -> Clips:
        job = self.job.for_evaluation(self.config)
        policy = loaded_copy(state.learner.policy())
        require_filmable(job, policy)
        return Clips(job, policy, state.board, watch)

    def _reward_function(self) -> RewardFunction | None:
        if not self.config.replay.hindsight:
            return None
        factory = self.job.factory
        with attribute_errors_to("the env for hindsight"):
            env = factory.batched(1) if self.job.vectorization == "native" else factory.single()
        self.stack.callback(env.close)
        try:
            return getattr(env, "get_wrapper_attr", env.__getattribute__)("compute_reward")
        except AttributeError:
            raise ConfigError(
                "replay.hindsight is set, but the env has no compute_reward(achieved_goal, "
                "desired_goal, info). Add one, or remove the setting"
            ) from None

    def _restore(
        self, learner: Learner, spaces: Spaces
    ) -> tuple[start.Replay, dict[str, Any], bool]:
        """The replay, the stored counters if there are any, and whether the replay was stored."""
        config = self.config
        try:
            content, replay = start.newest_checkpoint(self.run_dir, config, spaces) or ({}, None)
            counters, with_replay = content.get("run", {}), replay is not None
            if content:
                learner.load_state_dict(content["learner"])
            elif config.init_from:
                start.adopt_networks(learner, config)
            if replay is None:
                if content:
                    warn("the checkpoint has no replay; the loaded policy refills it first")
                first_serial = counters.get("next_serial", 0)
                replay = start.new_replay(config, spaces, self.job.options, first_serial)
        except (OSError, MemoryError) as error:
            raise ConfigError(f"replay.capacity or replay.path cannot be met: {error}") from error
        self.stack.callback(replay.buffer.close)
        coming = len(replay.ring) + max(config.train.total_steps - counters.get("env_steps", 0), 0)
        parameters = self.size.parameters
        rows = min(coming, config.replay.capacity)
        preflight.check_disk(config, self.run_dir, replay.ring.layout.row_bytes, parameters, rows)
        return replay, counters, with_replay

    def _start_collectors(self, run: Run, num_envs: int) -> None:
        config, state, tracer = self.config, run.state, Tracer("learner")
        updater = state.updater
        options = CollectorOptions(
            rollout_len=pacing.chunk_length(config, num_envs, state.replay.ring.layout.row_bytes),
            noise_hold=config.algo.noise_hold,
            info_keys=config.log.info_keys,
            whole_episodes=config.env.single_instance,
        )

        def on_news(number: int, news: CollectorReport) -> None:
            state.monitor.note_report(news.report)
            tracer.extend(
                f"collector {number}" if config.collectors.count else "learner", news.slices
            )

        updater.publish(state.schedule.steps_covered(updater.updates))
        updater.flush()
        policy = acting_copy(state.learner.policy())
        self.collection.start(
            CollectorSetup(
                state.replay.buffer, state.pacer, state.board, policy, options, config.log.trace
            ),
            on_news,
        )
        if config.log.trace:
            updater.trace(tracer)
            tracer.wrap(run, "wait_for_rows", "waiting")
            tracer.wrap(run.milestones, "evaluate", "evaluation")
            tracer.wrap(state, "save", "checkpoint")
            self.stack.callback(write_timeline, tracer, self.run_dir / TRACE)
