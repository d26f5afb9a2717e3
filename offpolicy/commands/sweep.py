"""train a grid of settings, skipping finished runs and resuming interrupted ones"""

import argparse
from pathlib import Path

from offpolicy.commands import options, train
from offpolicy.console import command_line, say, show
from offpolicy.errors import ConfigError
from offpolicy.training.stop import StopRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_arguments(parser)
    parser.add_argument(
        "--over",
        action="extend",
        nargs="+",
        default=[],
        metavar="key=a,b,c",
        help="the axes, such as seed=1,2,3 or preset=sac,td3",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="the folder for the runs")
    parser.add_argument(
        "--jobs",
        type=options.count,
        metavar="N",
        help="runs at a time; by default one for every two cores",
    )
    parser.add_argument(
        "--index", type=int, metavar="I", help="run only this point, counted from 0"
    )
    parser.add_argument("--list", action="store_true", help="print each point's index and folder")


def run(arguments: argparse.Namespace) -> int:
    stop = StopRequest()
    stop.catch_signals()
    from offpolicy.experiments import grid, sweep

    out = arguments.out.expanduser() if arguments.out else grid.default_folder(arguments.sources)
    points = grid.points(arguments.sources, arguments.over, out)
    if arguments.list:
        show("\n".join(f"{index} {point.folder}" for index, point in enumerate(points)))
        return 0
    if (index := arguments.index) is not None:
        if not 0 <= index < len(points):
            raise ConfigError(f"--index is {index}, but the points are 0 to {len(points) - 1}")
        return train.train_from(lambda: [points[index].as_source()], stop)

    left = sweep.unfinished(points)
    jobs = sweep.jobs_for(left, arguments.jobs)
    sweep.check(left, out, stop)
    say(f"{len(points)} runs in {out}: {len(left)} to do, {jobs} at a time")
    failed = sweep.run(left, jobs, stop)
    show(out)
    if stop():
        say(f"stopped by {stop.reason}. The same command goes on")
        return train.exit_status(stop.reason)
    if failed:
        say(f"error: {len(failed)} of {len(points)} runs failed. The same command tries them again")
        return 1
    say(f"to compare the runs: {command_line('report', out)}")
    return 0
