"""Runs the points of a sweep, several at a time, each in a process of its own."""

import os
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from collectors.errors import UnusableEnvError
from collectors.support.machine import usable_cores
from collectors.support.process import Child, end_children
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.collection.interface import EnvInfo
from offpolicy.collection.processes import ProcessTransport
from offpolicy.collection.supervised import SupervisedCollection
from offpolicy.config.modes import Mode
from offpolicy.config.schema import CollectorsConfig
from offpolicy.console import say
from offpolicy.errors import ConfigError, TrainingError
from offpolicy.experiments.grid import Point
from offpolicy.experiments.sweep_progress import SweepProgress
from offpolicy.extras import require_extra
from offpolicy.storage import resume_rules
from offpolicy.storage.run_folder import nearest_folder
from offpolicy.training.api import train_until
from offpolicy.training.stop import StopRequest

LOG = "log.txt"
LOOK_SECONDS = 0.2


def unfinished(points: Sequence[Point]) -> list[Point]:
    return [
        point for point in points if not resume_rules.already_finished(point.folder, point.config)
    ]


def jobs_for(points: Sequence[Point], asked: int | None) -> int:
    alone = [point.name for point in points if Mode.of(point.config).is_alone]
    jobs = max(min(asked or (1 if alone else usable_cores() // 2), len(points)), 1)
    if alone and jobs > 1:
        raise ConfigError(f"{alone[0]}: env.single_instance allows one run at a time; use --jobs 1")
    return jobs


def check(points: Sequence[Point], out: Path, stop: StopRequest) -> None:
    """What `train` would refuse once it knows the env. Each different env is built once."""
    if not points:
        return
    nearest = nearest_folder(out)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ConfigError(f"{nearest} is not a folder that can be written to; choose another --out")

    from offpolicy.training.device import choose_device
    from offpolicy.training.preflight import check_config_fits

    described: dict[str, EnvInfo | None] = {}
    problems: dict[str, str] = {}
    for point in points:
        config = point.config
        if stop():
            return
        try:
            choose_device(config.device)
            for extra in [*config.log.trackers, *["video"] * config.eval.video]:
                require_extra(extra)
            if config.collectors.backend == "ray":  # the env may exist on the cluster alone
                require_extra("ray")
                continue
            if repr(config.env) not in described:
                described[repr(config.env)] = None  # a failure is told once
                described[repr(config.env)] = _describe(point, stop)
            if ready := described[repr(config.env)]:
                check_config_fits(config, ready)
        except (ConfigError, UnusableEnvError, TrainingError) as error:
            problems.setdefault(str(error), point.name)
    if problems:
        raise ConfigError(*(f"{name}: {problem}" for problem, name in problems.items()))


def _describe(point: Point, stop: StopRequest) -> EnvInfo | None:
    alone = CollectorsConfig(timeout=point.config.collectors.timeout)
    config = replace(point.config, collectors=alone)
    with closing(SupervisedCollection(ProcessTransport(), EnvSetup.of(config), stop)) as collection:
        return collection.describe()


def run(points: Sequence[Point], jobs: int, stop: StopRequest) -> list[Point]:
    """Returns the points that failed."""
    waiting, failed = deque(points), []
    running: list[tuple[Point, Child]] = []
    threads = {"OMP_NUM_THREADS": str(max(usable_cores() // jobs, 1))}
    progress = SweepProgress(len(points))
    try:
        while running or (waiting and not stop()):
            while waiting and len(running) < jobs and not stop():
                point = waiting.popleft()
                running.append((point, Child(_train, point, variables=threads)))
                progress.started(point)
            time.sleep(LOOK_SECONDS)
            for point, child in list(running):
                if child.process.poll() is None:
                    if stop():
                        child.process.terminate()  # it saves and leaves
                    continue
                running.remove((point, child))
                if (failure := _failure(child, stop)) is not None:
                    failed.append(point)
                    failure += f"\n  its messages are in {point.folder / LOG}"
                progress.ended(point, failure)
            progress.refresh()
    finally:
        end_children([child for _, child in running], patience=0.0, closing=1.0)
        progress.close()
    return failed


def _failure(child: Child, stop: StopRequest) -> str | None:
    failure: str | None = f"its process {child.exit_description()}"
    with closing(child.connection), suppress(EOFError, OSError):
        if child.connection.poll():
            failure = child.connection.recv()
    return None if stop() else failure


def _train(connection: Connection, point: Point) -> None:
    """Sends None, or what went wrong."""
    stop = StopRequest()
    stop.catch_signals()
    try:
        point.folder.mkdir(parents=True, exist_ok=True)
        with (point.folder / LOG).open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        summary = train_until(stop, [point.as_source()])
        signalled = stop.signalled and summary.reason == stop.reason
        connection.send(f"it was stopped by {summary.reason}" if signalled else None)
    except (ConfigError, TrainingError, OSError) as error:
        say(f"error: {error}")
        lines = str(error).splitlines()
        connection.send(lines[0] if len(lines) == 1 else f"{lines[0]} ... {lines[-1]}")
