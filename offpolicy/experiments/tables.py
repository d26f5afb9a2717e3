"""A report's numbers, as rows for people and as CSV files."""

import csv
import io
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from offpolicy.experiments.groups import Group

HEADER = ("Env", "Group", "Runs", "Steps", "Seconds", "Final IQM", "95% interval", "Best run")
# Of any other value, it is not known whether more is better.
SCORES = ("eval/mean_reward", "eval/success_rate", "rollout/ep_rew_mean", "rollout/success_rate")


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def run_count(group: Group) -> str:
    return f"{len(group.runs)}" + f", {group.unfinished} unfinished" * bool(group.unfinished)


def overview(groups: Sequence[Group], metric: str) -> Iterator[list[str]]:
    """Rows under `HEADER`."""
    for group in groups:
        row = [group.env, group.label, run_count(group)]
        if group.final is None:
            row += ["", "", "no records", "", ""]
        else:
            steps, seconds, iqm, low, high, best = _final(group, metric)
            interval = f"{low:.5g} to {high:.5g}" if len(group.scored) > 1 else "one run"
            row += [f"{steps:,.0f}", f"{seconds:,.0f}", f"{iqm:.5g}", interval, best]
        yield list(map(printable, row))


def csv_files(groups: Sequence[Group], metric: str) -> dict[str, bytes]:
    summary: list[list[Any]] = []
    runs: list[list[Any]] = []
    curves: list[list[Any]] = []
    for group in groups:
        name = [group.env, group.label, metric]
        final = _final(group, metric) if group.final else [""] * 6
        summary.append([*name, len(group.runs), group.unfinished, *final, differences(group)])
        for run in group.runs:
            last = [
                column[-1] if len(column) else "" for column in (run.steps, run.seconds, run.values)
            ]
            runs.append([*name, str(run.folder), run.config.seed, run.status, *last])
        for axis, curve in group.curves.items():
            points = zip(curve.x, curve.runs, *curve.estimate, strict=True)
            curves += [[*name, axis, *point] for point in points]
    return {
        "summary.csv": _csv(
            "runs unfinished steps seconds iqm low high best_run settings", summary
        ),
        "runs.csv": _csv("run seed status steps seconds final", runs),
        "curves.csv": _csv("axis x runs iqm low high", curves),
    }


def differences(group: Group) -> str:
    return " ".join(f"{key}={value}" for key, value in group.settings.items())


def _final(group: Group, metric: str) -> list[Any]:
    steps = fmean(run.steps[-1] for run in group.scored)
    seconds = fmean(run.seconds[-1] for run in group.scored)
    best = max(group.scored, key=lambda run: run.values[-1])
    return [steps, seconds, *map(float, group.final or ()), str(best.folder) * (metric in SCORES)]


def _csv(columns: str, rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["env", "group", "metric", *columns.split()])
    writer.writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return f"{value:.12g}"
    text = printable(value)
    # A spreadsheet would run it as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
