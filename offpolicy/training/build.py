"""Builds a run from its parts, once the envs have told their spaces."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace

import torch

from collectors.collector import CollectorOptions
from collectors.envs.adapter import Envs
from collectors.envs.single.trials import require_own_worlds
from collectors.envs.spaces import Spaces
from collectors.evaluation import EvaluationPlan
from collectors.goals import goal_functions
from collectors.progress import Progress, RunLength
from learners.acting.policy import acting_copy, adds_noise, loaded_copy, packed_weights
from learners.interface import Learner
from offpolicy.algorithms import make_learner
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.failures import attribute_errors_to
from offpolicy.collection.interface import Collection, CollectorReport, CollectorSetup, EnvInfo
from offpolicy.collection.noise_schedule import NoiseSchedule
from offpolicy.collection.pacer import Pacer, chunk_length
from offpolicy.collection.seeds import EVALUATION_SEED, seed_for
from offpolicy.config.demos import has_demos
from offpolicy.config.identity import learning_settings
from offpolicy.config.schema import Config, learner_settings, run_length
from offpolicy.config.simulators import evaluation_borrows, finishes_episodes
from offpolicy.console import warn
from offpolicy.errors import ConfigError, EnvCrashError
from offpolicy.evaluation.background import BackgroundEvaluator
from offpolicy.evaluation.clips import Clips
from offpolicy.evaluation.evaluator import (
    Evaluator,
    ForegroundEvaluator,
    LocalPlayer,
    check_env_fits,
)
from offpolicy.monitoring.metrics import MetricsTracker
from offpolicy.monitoring.progress import ProgressBar
from offpolicy.monitoring.timeline import write_timeline
from offpolicy.monitoring.trackers import Trackers
from offpolicy.monitoring.writers import LogWriter
from offpolicy.shared.fence import Fence
from offpolicy.shared.weights import WeightsBoard
from offpolicy.storage.best import BestPolicy
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.storage.run_folder import TRACE, RunFolder, checkpoint_folders
from offpolicy.tracing import Tracer
from offpolicy.training.batch_source import BatchSource
from offpolicy.training.clock import Clock
from offpolicy.training.demos.rings import DemoRings
from offpolicy.training.demos.sources import needs_of
from offpolicy.training.device import collectors_device, runner_plan, tuned_process, use_bf16
from offpolicy.training.disk import CheckpointSizes, check_disk
from offpolicy.training.goal_rules import GoalRules
from offpolicy.training.loop import Run
from offpolicy.training.milestones import Milestones, intervals_for
from offpolicy.training.preflight import (
    check_config_fits,
    env_warnings,
    undeployable,
)
from offpolicy.training.records import OnMetrics, Recorder
from offpolicy.training.restore import restore
from offpolicy.training.rings import Replay
from offpolicy.training.state import RunState, Stateful
from offpolicy.training.stop import StopRequest
from offpolicy.training.threads import ThreadBudget
from offpolicy.training.updater import Updater
from offpolicy.transfer.readback import Readback
from offpolicy.transfer.streams import streams_for


@dataclass
class RunBuilder:
    """Whatever needs closing is put on `stack`."""

    config: Config
    folder: RunFolder
    env_setup: EnvSetup
    collection: Collection
    background: BackgroundEvaluator | None
    stop: StopRequest
    stack: ExitStack
    description: str = field(default="", init=False)  # of what was built

    def build(self, info: EnvInfo, device: torch.device, on_metrics: OnMetrics | None) -> Run:
        config, spaces, stop, stack = self.config, info.spaces, self.stop, self.stack
        size = check_config_fits(config, info)
        for message in env_warnings(config, info, self.env_setup.options):
            warn(message)
        for problem in undeployable(info, self.env_setup.options):
            if not checkpoint_folders(self.folder.path):  # a stored run must still go on
                raise ConfigError(problem)
            warn(problem)
        acting_device = collectors_device(config, info.device)
        stack.enter_context(tuned_process(device))
        flops = size.flops_per_row * config.algo.batch_size
        threads = ThreadBudget(config, flops if device.type == "cpu" else 0)
        settings = learner_settings(config, use_bf16(config, device, flops))
        with _naming_second_instance(config):
            evaluation_envs = self._evaluation_envs(spaces)
        learner = make_learner(config.algo.name, spaces, settings, device)
        goals = self._goal_functions(evaluation_envs)
        needs = needs_of(config, info)
        replay, corrections, stored_run = restore(self.folder.path, config, learner, needs)
        stack.callback(replay.buffer.close)
        demos = DemoRings(
            config, needs, self.folder.path, replay.ring, bool(stored_run), corrections
        )

        ring, streams, metrics, fence = replay.ring, streams_for(device), MetricsTracker(), Fence()
        pacer = Pacer(ring, config, info.num_envs, learner.updates)
        clock = Clock(config, pacer)

        def source_for(one: Replay, recent: float = 0.0) -> BatchSource:
            return BatchSource(config, one.ring, one.sampler, streams, goals, recent)

        own = source_for(replay, config.replay.recent)
        source = demos.mixed_with(own, source_for) if has_demos(config) else own
        board = WeightsBoard(len(packed_weights(learner.policy())))
        updater = Updater(learner, source, Readback(streams), board, metrics, stop)
        stack.callback(updater.close)
        recorder = Recorder(
            config, self.folder.held, stop, ring, pacer, clock, updater, metrics, on_metrics
        )
        checkpoints = Checkpoints(self.folder.held, config.checkpoint.keep)
        best = BestPolicy(self.folder.held, config)
        stack.callback(checkpoints.close)
        demos.store_with(checkpoints)
        parts: list[Stateful] = [recorder, pacer, metrics, source, demos]
        state = RunState(
            config, spaces, needs.origin, learner, replay, demos, fence, checkpoints, parts
        )
        if stored_run:
            state.load_state_dict(stored_run)

        rows = min(len(ring) + max(pacer.total_steps - pacer.env_steps, 0), ring.capacity)
        sizes = CheckpointSizes(
            ring.layout.stored_bytes, rows, size.parameters, *demos.disk_bytes()
        )
        check_disk(config, self.folder.path, sizes, clock.available)
        if pacer.ends_in_warm_up:
            total, kind = pacer.total_steps, "online update" if clock.offline else "update"
            warn(f"the run ends at step {total:,}, inside its warm-up, so it will make no {kind}")
        updates = pacer.updates_due(pacer.total_steps) - learner.updates
        updater.plan_acceleration(runner_plan(config, updates, flops, threads.max_threads > 1))
        length = RunLength(pacer.total_steps, info.num_envs * max(config.collectors.count, 1))
        evaluator = self._evaluator(
            evaluation_envs, learner, lambda step: length.at(clock.env_steps_at(step))
        )
        progress = self._begin_records(recorder)
        milestones = Milestones(
            config,
            stop,
            state,
            updater,
            recorder,
            evaluator,
            best,
            checkpoints,
            self.collection,
            intervals_for(config, info),
        )
        run = Run(
            config,
            stop,
            self.collection,
            pacer,
            clock,
            updater,
            milestones,
            recorder,
            metrics,
            checkpoints,
            progress,
            threads,
        )

        updater.publish(pacer.steps_covered(learner.updates))
        updater.flush()
        policy = acting_copy(learner.policy(), acting_device)
        options = CollectorOptions(
            rollout_len=chunk_length(config, info.num_envs, ring.layout.added.row_bytes),
            progress=length.at,
            noise_hold=config.algo.noise_hold,
            whole_episodes=finishes_episodes(config, info.num_envs),
            on_device=acting_device != "cpu",
            noise_factor=NoiseSchedule.of(config, adds_noise(learner.policy())),
        )
        setup = CollectorSetup(
            replay.buffer,
            fence,
            pacer,
            board,
            policy,
            options,
            config.log.trace,
            config.env.single_instance,
        )
        self._start_collectors(setup, metrics, self._tracer(run))
        precision = "bf16" if settings.bf16 else "fp32"
        name = config.algo.name.partition(":")[2] or config.algo.name.upper()
        self.description = f"{name} on {device} in {precision}"
        return run

    def _evaluation_envs(self, spaces: Spaces) -> Envs | None:
        """Built now, so that a mistake in eval.env_kwargs shows before training."""
        if self.background is not None:
            if info := self.background.describe():
                check_env_fits(info.spaces, spaces)
            return None
        if evaluation_borrows(self.config) or not self.config.eval.episodes:
            return None
        with attribute_errors_to("evaluation"):
            envs = self.env_setup.for_evaluation().build()
        self.stack.callback(envs.close)
        check_env_fits(envs.spaces, spaces)
        inline = self.collection.local_envs
        if inline and inline.first_env and envs.first_env:
            with attribute_errors_to("evaluation"), inline.scope:
                remedy = "Set collectors.count=1, or eval.background=true"
                require_own_worlds(inline.first_env, envs.first_env, remedy)
        return envs

    def _evaluator(
        self, envs: Envs | None, learner: Learner, progress: Callable[[int], Progress]
    ) -> Evaluator:
        config, policy = self.config, loaded_copy(learner.policy())
        # The same episodes each time, so that chance in the starts does not pick the best policy.
        seed = seed_for(config.seed, EVALUATION_SEED)
        plan = EvaluationPlan(self.env_setup.evaluation_episodes, config.eval.max_steps, seed)

        def plans(step: int) -> EvaluationPlan:
            return replace(plan, progress=progress(step))

        clips = None
        if config.eval.video:
            clips = Clips(
                self.env_setup.for_rendering("rgb_array", beside_evaluation=True), policy, self.stop
            )
        if self.background is not None:
            self.background.start(policy, plans, clips)
            return self.background
        player = LocalPlayer(envs, policy) if envs else self.collection
        return ForegroundEvaluator(player, plans, clips, self.stop)

    def _goal_functions(self, evaluation_envs: Envs | None) -> GoalRules | None:
        """From an env that this process holds anyway, if one is like the training's."""
        if not self.config.replay.hindsight:
            return None
        held = [
            None if self.config.eval.env_kwargs else evaluation_envs,
            self.collection.local_envs,
        ]
        native = self.env_setup.vectorization == "native"
        usable = [envs for envs in held if envs and (native or envs.first_env)]
        with attribute_errors_to("the env for hindsight"):
            envs = (
                usable[0]
                if usable
                else self.stack.enter_context(closing(self.env_setup.for_hindsight().build()))
            )
            goals = goal_functions(envs, seed_for(self.config.seed, EVALUATION_SEED))
        for message in goals.warnings:
            warn(message)
        return GoalRules(goals)

    def _begin_records(self, recorder: Recorder) -> ProgressBar:
        config = self.config
        logs = self.stack.enter_context(closing(LogWriter(self.folder.held, recorder.final_step)))
        settings = learning_settings(config) | {"seed": config.seed}
        logs.write_settings(settings, str(self.folder.given_path))
        trackers = Trackers(config.log.trackers, self.folder.held, settings)
        self.stack.push(lambda kind, *_: trackers.close(patient=kind is not KeyboardInterrupt))
        progress = self.stack.enter_context(closing(ProgressBar(run_length(config))))
        recorder.begin(logs, trackers, progress)
        return progress

    def _tracer(self, run: Run) -> Tracer:
        tracer = Tracer("learner")
        if self.config.log.trace:
            run.trace(tracer)
            self.stack.callback(write_timeline, tracer, self.folder.held / TRACE)
        return tracer

    def _start_collectors(
        self, setup: CollectorSetup, metrics: MetricsTracker, tracer: Tracer
    ) -> None:
        def on_report(number: int, message: CollectorReport) -> None:
            metrics.note_report(message.report)
            lane = f"collector {number}" if self.config.collectors.count else "learner"
            tracer.extend(lane, message.slices)

        self.collection.start(setup, on_report)


@contextmanager
def _naming_second_instance(config: Config) -> Iterator[None]:
    """The collectors' batches are built, so one that is just like them should not fail."""
    try:
        yield
    except EnvCrashError as error:
        if config.env.vectorization != "native" or config.eval.env_kwargs:
            raise
        raise ConfigError(
            "the collector's env was built, but a second one for evaluation failed "
            f"({str(error).splitlines()[-1]}). If the simulator allows only one, set "
            "env.single_instance=true, and evaluation will borrow the collector's"
        ) from error
