"""Builds a run from its parts, once the envs have told their spaces."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from collectors.collector import CollectorOptions
from collectors.progress import RunLength
from learners.acting.policy import acting_copy, adds_noise, loaded_copy, packed_weights
from learners.networks.size import Size
from offpolicy.algorithms import make_learner
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.env_states import EnvStates
from offpolicy.collection.interface import Collection, CollectorReport, CollectorSetup, EnvInfo
from offpolicy.collection.noise_schedule import NoiseSchedule
from offpolicy.collection.pacer import FreePacer, Pacer
from offpolicy.config.identity import learning_settings
from offpolicy.config.schema import Config, learner_settings
from offpolicy.console import warn
from offpolicy.evaluation.background import BackgroundPlayer
from offpolicy.monitoring.metrics import MetricsTracker
from offpolicy.monitoring.progress import ProgressBar
from offpolicy.monitoring.timeline import write_timeline
from offpolicy.monitoring.trackers import Trackers
from offpolicy.monitoring.writers import LogWriter
from offpolicy.shared.weights import WeightsBoard
from offpolicy.storage.best import BestPolicy
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.storage.run_folder import TRACE, RunFolder, checkpoint_folders
from offpolicy.tracing import Tracer
from offpolicy.training.aside import EnvsAside
from offpolicy.training.clock import Clock
from offpolicy.training.critic_warmup import CriticWarmup
from offpolicy.training.device import collectors_device, runner_plan, tuned_process, use_bf16
from offpolicy.training.diagnosis import Diagnosis
from offpolicy.training.disk import check_disk
from offpolicy.training.loop import Run
from offpolicy.training.milestones import Milestones, intervals_for
from offpolicy.training.preflight import check_config_fits, tell_of_env
from offpolicy.training.records import OnMetrics, Recorder
from offpolicy.training.restore import restore
from offpolicy.training.state import RunState, Stateful
from offpolicy.training.stop import StopRequest
from offpolicy.training.stores.batch_source import BatchSource
from offpolicy.training.stores.sources import needs_of
from offpolicy.training.stores.stores import Stores
from offpolicy.training.threads import ThreadBudget, leaving_a_core
from offpolicy.training.updater import Updater
from offpolicy.transfer.readback import Readback
from offpolicy.transfer.streams import streams_for


@dataclass
class RunBuilder:
    """Each step keeps what it makes for the later ones. Whatever needs closing goes on `stack`."""

    config: Config
    folder: RunFolder
    env_setup: EnvSetup
    collection: Collection
    background: BackgroundPlayer | None
    stop: StopRequest
    stack: ExitStack
    info: EnvInfo

    def build(self, device: torch.device, on_metrics: OnMetrics | None) -> Run:
        size = self._check()
        self._make_learner(size, device)
        stored_run = self._open_stores()
        self._make_pacer()
        self._make_updater()
        self._make_recorder(on_metrics)
        state = self._make_state(stored_run)
        self._plan_rest_of_run(size)
        milestones = self._make_milestones(state)
        run = Run(milestones, self._threads, can_grow=not self.info.patient_resets)
        self._begin_records()
        self._start_collectors(self._tracer(run))
        return run

    @property
    def description(self) -> str:
        name, learner = self.config.algo.name, self._learner
        precision = "bf16" if learner.settings.bf16 else "fp32"
        return f"{name.partition(':')[2] or name.upper()} on {learner.device} in {precision}"

    def _check(self) -> Size:
        config, info = self.config, self.info
        size = check_config_fits(config, info)
        is_stored = bool(checkpoint_folders(self.folder.path))
        tell_of_env(config, info, self.env_setup.options, is_stored)
        self._acting_device = collectors_device(config.collectors, info.device)
        players = self.collection, self.background
        self._aside = EnvsAside(self.env_setup, info.spaces, *players, self.stack)
        self._goals = self._aside.goal_rules()
        return size

    def _make_learner(self, size: Size, device: torch.device) -> None:
        config = self.config
        self.stack.enter_context(tuned_process(device))
        self._flops = flops = size.flops_per_row * config.algo.batch_size
        is_inline = config.collectors.count == 0
        cpu_flops, is_timed = flops * (device.type == "cpu"), bool(config.env.control_hz)
        self._threads = ThreadBudget(config.threads, is_inline, cpu_flops, spares_a_core=is_timed)
        if is_timed and not is_inline:
            self.stack.enter_context(leaving_a_core())
        settings = learner_settings(config, use_bf16(config.precision, device, flops))
        self._learner = make_learner(config.algo.name, self.info.spaces, settings, device)

    def _open_stores(self) -> dict[str, Any] | None:
        needs = needs_of(self.config, self.info)
        self._stores = Stores(self.config, needs)
        stored_run = restore(self.folder.path, self.config, needs, self._learner, self._stores)
        self.stack.callback(self._stores.replay.buffer.close)
        return stored_run

    def _make_pacer(self) -> None:
        config, ring, count = self.config, self._stores.replay.ring, self.info.num_envs
        spares_robot = self.info.finishes_episodes and config.demos.path
        has_policy = bool(config.init_from or config.algo.spread or spares_robot)
        kind = FreePacer if config.train.updates_per_step == "auto" else Pacer
        self._pacer = kind(
            ring, config.train, config.collectors, count, self._learner.updates, has_policy
        )
        self._clock = Clock(config.train, self._pacer)
        self._length = RunLength(self._pacer.total_steps, count * max(config.collectors.count, 1))

    def _make_updater(self) -> None:
        learner, streams = self._learner, streams_for(self._learner.device)
        self._source = self._stores.batches(
            partial(BatchSource, streams=streams, goals=self._goals)
        )
        self._board = WeightsBoard(len(packed_weights(learner.policy())))
        self._metrics = MetricsTracker()
        outlets = Readback(streams), self._board, self._metrics
        warmup = CriticWarmup(learner, self.config.train.critic_warmup, bool(self.config.init_from))
        self._updater = Updater(learner, self._source, *outlets, self.stop, warmup)
        self.stack.callback(self._updater.close)

    def _make_recorder(self, on_metrics: OnMetrics | None) -> None:
        self._recorder = Recorder(
            self.config.collectors.count,
            self.config.env.action_repeat,
            self.folder.held,
            self.stop,
            self._stores.replay.ring,
            self._pacer,
            self._clock,
            self._updater,
            self._metrics,
            Diagnosis(self._learner, self._updater),
            on_metrics,
        )

    def _make_state(self, stored_run: dict[str, Any] | None) -> RunState:
        config, stores = self.config, self._stores
        checkpoints = Checkpoints(self.folder.held, config.checkpoint.keep)
        self.stack.callback(checkpoints.close)
        for store in stores:
            store.store_with(checkpoints)
        self._env_states = EnvStates()
        parts: list[Stateful] = [self._recorder, self._pacer, self._metrics, self._source]
        parts += [stores, self._env_states]
        state = RunState(config, self.info, self._learner, stores, checkpoints, parts)
        if stored_run:
            state.load_state_dict(stored_run)
        return state

    def _plan_rest_of_run(self, size: Size) -> None:
        config, pacer = self.config, self._pacer
        check_disk(config.checkpoint, self.folder.path, self._stores, size, self._clock)
        if message := self._clock.idle_warning:
            warn(message)
        updates = pacer.updates_due(pacer.total_steps) - self._learner.updates
        is_threaded = self._threads.max_threads > 1
        self._updater.plan_acceleration(runner_plan(config, updates, self._flops, is_threaded))

    def _make_milestones(self, state: RunState) -> Milestones:
        config, length, clock = self.config, self._length, self._clock
        evaluator = self._aside.evaluator(
            loaded_copy(self._learner.policy()),
            lambda step: length.at(clock.env_steps_at(step)),
            self.stop,
        )
        best, intervals = BestPolicy(self.folder.held, config), intervals_for(config, self.info)
        return Milestones(
            config, self.stop, state, self._recorder, evaluator, best, self.collection, intervals
        )

    def _begin_records(self) -> None:
        config, recorder = self.config, self._recorder
        logs = self.stack.enter_context(closing(LogWriter(self.folder.held, recorder.final_step)))
        settings = learning_settings(config) | {"seed": config.seed}
        logs.write_settings(settings, str(self.folder.given_path))
        trackers = Trackers(config.log.trackers, self.folder.held, settings)
        self.stack.push(lambda kind, *_: trackers.close(patient=kind is not KeyboardInterrupt))
        progress = self.stack.enter_context(closing(ProgressBar(self._clock.length)))
        recorder.begin(logs, trackers, progress)

    def _tracer(self, run: Run) -> Tracer:
        tracer = Tracer("learner")
        if self.config.log.trace:
            run.trace(tracer)
            self.stack.callback(write_timeline, tracer, self.folder.held / TRACE)
        return tracer

    def _start_collectors(self, tracer: Tracer) -> None:
        config, pacer, replay = self.config, self._pacer, self._stores.replay
        metrics, env_states = self._metrics, self._env_states
        self._updater.publish(pacer.steps_covered(self._learner.updates))
        self._updater.flush()
        policy = self._learner.policy()
        options = CollectorOptions(
            rollout_len=pacer.chunk_length,
            progress=self._length.at,
            noise_hold=config.algo.noise_hold,
            whole_episodes=self.info.finishes_episodes,
            never_waits=isinstance(pacer, FreePacer),
            on_device=self._acting_device != "cpu",
            noise_factor=NoiseSchedule.of(config.algo, pacer.total_steps, adds_noise(policy)),
        )

        def on_report(number: int, message: CollectorReport) -> None:
            metrics.note_report(message.report)
            env_states.note(number, message.report.env_states)
            lane = f"collector {number}" if config.collectors.count else "learner"
            tracer.extend(lane, message.slices)

        shared = replay.buffer, replay.fence, pacer, self._board
        acting, trace = acting_copy(policy, self._acting_device), config.log.trace
        setup = CollectorSetup(*shared, acting, options, trace, self.info.patient_resets)
        self.collection.start(setup, on_report, env_states)
