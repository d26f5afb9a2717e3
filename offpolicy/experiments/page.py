"""A report as one HTML page, which loads nothing and runs nothing."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from offpolicy.experiments import tables
from offpolicy.experiments.groups import Group

HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>offpolicy report</title>
<style>
  body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: white;
         max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
  h1 { font-size: 1.5rem; } h2 { font-size: 1.1rem; margin-top: 2rem; }
  p { color: #57606a; max-width: 48rem; }
  .figures { display: flex; flex-wrap: wrap; gap: 1rem; align-items: start; }
  img { max-width: 100%; zoom: 0.58; }
  .table { overflow-x: auto; }
  table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
  th, td { padding: 0.3rem 1.2rem 0.3rem 0.4rem; text-align: left; vertical-align: top;
           border-bottom: 1px solid #d8dee4; }
  .unfinished { background: #fff4d6; }
</style>
"""
METHOD = (
    "Lines are interquartile means (IQM) over runs, and bands are 95% bootstrap intervals. With "
    "fewer than four runs the IQM is the mean, and the interval is too narrow. Final values are "
    "those of the finished runs, where a group has any. Shaded rows have unfinished runs."
)


def page(groups: Sequence[Group], metric: str, pictures: Mapping[str, bytes]) -> bytes:
    """`pictures` are PNG files, by their axis."""
    images = "".join(
        f'<img alt="{_text(metric)} against {axis}" '
        f'src="data:image/png;base64,{b64encode(png).decode()}">\n'
        for axis, png in pictures.items()
    )
    marks = [bool(group.unfinished) for group in groups]
    parts = [
        f"{HEAD}<h1>{_text(metric)}</h1>\n<p>{METHOD}</p>",
        _table(tables.HEADER, zip(tables.overview(groups, metric), marks, strict=True)),
        f'<h2>Against steps and time</h2>\n<div class="figures">\n{images}</div>',
    ]
    if any(group.settings for group in groups):
        rows = [([group.env, group.label, tables.differences(group)], False) for group in groups]
        parts += ["<h2>How the groups differ</h2>", _table(("Env", "Group", "Settings"), rows)]
    runs = []
    for group in groups:
        for run in group.runs:
            last = (
                [f"{run.steps[-1]:,.0f}", f"{run.values[-1]:.5g}"] if len(run.steps) else [""] * 2
            )
            cells = [
                group.env,
                group.label,
                str(run.config.seed),
                run.status,
                *last,
                str(run.folder),
            ]
            runs.append((cells, not run.finished))
    header = ("Env", "Group", "Seed", "Status", "Steps", "Final", "Folder")
    return "\n".join([*parts, "<h2>Runs</h2>", _table(header, runs), "</html>\n"]).encode()


def _table(header: Sequence[str], rows: Iterable[tuple[Sequence[str], bool]]) -> str:
    lines = ["<tr>" + "".join(f"<th>{name}</th>" for name in header) + "</tr>"]
    for cells, unfinished in rows:
        opening = '<tr class="unfinished">' if unfinished else "<tr>"
        lines.append(opening + "".join(f"<td>{_text(cell)}</td>" for cell in cells) + "</tr>")
    return '<div class="table"><table>\n' + "\n".join(lines) + "\n</table></div>"


def _text(text: str) -> str:
    return escape(tables.printable(text))
