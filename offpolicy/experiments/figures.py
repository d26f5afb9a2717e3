"""A report's figure: a panel for each env, and a line with its interval for each group."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from offpolicy.experiments.groups import Group
from offpolicy.experiments.statistics import Curve
from offpolicy.experiments.tables import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.")
AXIS_LABELS = {"steps": "Env steps", "seconds": "Seconds"}
METRIC_LABELS = {"eval/mean_reward": "Evaluation return", "rollout/ep_rew_mean": "Training return"}
MAX_COLUMNS = 3
STYLE: Any = {
    "text.parse_math": False,  # names stay text
    "text.usetex": False,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def draw(groups: Sequence[Group], axis: str, metric: str) -> dict[str, bytes]:
    """The figure as `png` and as `pdf`."""
    files = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a letter that the font lacks
        figure = _figure([group for group in groups if group.curves], axis, metric)
        for kind in ("png", "pdf"):
            figure.savefig(file := io.BytesIO(), format=kind, dpi=200, bbox_inches="tight")
            files[kind] = file.getvalue()
    return files


def _figure(groups: Sequence[Group], axis: str, metric: str) -> Figure:
    envs = list(dict.fromkeys(group.env for group in groups))
    styles = {
        label: {
            "color": COLOURS[number % len(COLOURS)],
            "linestyle": DASHES[number // len(COLOURS) % len(DASHES)],
        }
        for number, label in enumerate(dict.fromkeys(group.label for group in groups))
    }
    columns = 2 if len(envs) == 4 else min(len(envs), MAX_COLUMNS)
    rows = math.ceil(len(envs) / columns)
    figure = Figure(figsize=(1 + 3.6 * columns, 3 * rows), layout="constrained")
    for number, env in enumerate(envs, 1):
        panel = figure.add_subplot(rows, columns, number)
        panel.set(title=_wrapped(env, 45), xlabel=AXIS_LABELS[axis])
        panel.set_ylabel(METRIC_LABELS.get(metric, _wrapped(metric, 40)))
        if axis == "steps":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        for group in groups:
            if group.env == env:
                _line(panel, group, axis, styles[group.label])

    handles = [Line2D([], [], **style) for style in styles.values()]  # type: ignore[arg-type]
    labels = [_wrapped(label, 60) for label in styles]
    if any((group.curves[axis].runs < len(group.recorded)).any() for group in groups):
        handles.append(Line2D([], [], color="grey", linestyle=":"))
        labels.append("fewer runs")
    if any(group.unfinished for group in groups):
        handles.append(Line2D([], [], color="grey", marker="x", linestyle=""))
        labels.append("unfinished run")
    across = max(1, 65 * columns // (8 + min(max(map(len, labels)), 60)))
    legend = figure.legend(
        handles, [" "] * len(labels), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=across
    )
    legend.set_frame_on(False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # given at once, a label that begins with _ may be dropped
    return figure


def _line(panel: Axes, group: Group, axis: str, style: dict[str, Any]) -> None:
    curve: Curve = group.curves[axis]
    iqm, low, high = curve.estimate
    whole = curve.runs == len(group.recorded)
    panel.fill_between(curve.x, low, high, color=style["color"], alpha=0.18, linewidth=0)
    panel.plot(
        curve.x, iqm, color=style["color"], linestyle=":", linewidth=1, marker="." * (len(iqm) == 1)
    )
    panel.plot(curve.x, np.where(whole, iqm, np.nan), marker="o" * int(whole.sum() == 1), **style)
    for run in group.recorded:
        if not run.finished:
            panel.plot(getattr(run, axis)[-1], run.values[-1], "x", color=style["color"])


def _wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.wrap(printable(text), width, max_lines=4, placeholder=" ..."))
