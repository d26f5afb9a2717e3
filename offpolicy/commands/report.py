"""compare runs: a table, CSV files, plots and one HTML page"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from offpolicy.atomic import atomic_write
from offpolicy.console import say, show
from offpolicy.errors import ConfigError
from offpolicy.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", metavar="DIR", type=Path, help="runs, or folders above them"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="by default `report` in the first DIR"
    )
    parser.add_argument(
        "--group-by",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY",
        help="group by these settings alone, and not by all that bear on learning",
    )
    parser.add_argument("--metric", metavar="TAG", help="by default eval/mean_reward")


def run(arguments: argparse.Namespace) -> int:
    require_extra("report")
    from offpolicy.experiments import figures, records, tables
    from offpolicy.experiments.groups import AXES, check_keys, groups_of
    from offpolicy.experiments.page import page

    check_keys(arguments.group_by)
    roots = [folder.expanduser() for folder in arguments.folders]
    out = (arguments.out or roots[0] / "report").expanduser()
    runs, metric = records.read_runs(records.find_runs(roots), arguments.metric)
    groups = groups_of(runs, arguments.group_by)

    files = tables.csv_files(groups, metric)
    drawn = {axis: figures.draw(groups, axis, metric) for axis in AXES}
    files |= {f"{axis}.{kind}": data for axis in AXES for kind, data in drawn[axis].items()}
    files["report.html"] = page(groups, metric, {axis: drawn[axis]["png"] for axis in AXES})
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with atomic_write(out / name, durable=False) as file:
                file.write(content)
    except OSError as error:
        raise ConfigError(f"{out} cannot be written ({error}); choose another --out") from None
    _print_table([tables.HEADER, *tables.overview(groups, metric)])
    say(f"{metric} of {len(runs)} runs: {out / 'report.html'}, with plots and CSV files beside it")
    return 0


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """Never wrapped or cut, so that a folder's name can be copied from it."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(map(str.ljust, row, widths)).rstrip())
