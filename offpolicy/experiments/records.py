"""Finds runs below some folders, and reads one logged value from each."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from offpolicy.config.loading import load
from offpolicy.config.schema import Config
from offpolicy.config.spelling import did_you_mean
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.storage.run_folder import CONFIG, METRICS, SUMMARY, Summary

DEFAULT_METRICS = ("eval/mean_reward", "rollout/ep_rew_mean")


@dataclass(frozen=True)
class RunRecord:
    folder: Path
    config: Config
    status: str
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray

    @property
    def finished(self) -> bool:
        return self.status == "finished"


def find_runs(roots: Sequence[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for root in roots:
        if not (runs := list(_runs_below(root))):
            what = f"holds no run (a folder with {CONFIG} and {SUMMARY})"
            raise ConfigError(
                f"{root} {what if root.is_dir() else 'is no folder'}. Name a run's folder, or one "
                "above it"
            )
        found = {run.resolve(): run for run in runs} | found
    return sorted(found.values())


def _runs_below(root: Path) -> Iterator[Path]:
    seen: set[str] = set()
    for folder, inner, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
        elif CONFIG in files and (SUMMARY in files or METRICS in files):
            inner.clear()
            yield Path(folder)
        seen.add(real)


def read_runs(folders: Sequence[Path], metric: str | None) -> tuple[list[RunRecord], str]:
    """Without a metric, the evaluations' return, or the training's if no run was evaluated."""
    configs = {}
    for folder in folders:
        try:
            configs[folder] = load([folder / CONFIG]), Summary.read(folder)
        except ConfigError as error:
            warn(f"{folder} is left out: {error.problems[0]}")
    for tag in [metric] if metric else DEFAULT_METRICS:
        runs = [
            RunRecord(
                folder, config, summary.status if summary else "unknown", *_curve(folder, tag)
            )
            for folder, (config, summary) in configs.items()
        ]
        if any(len(run.values) for run in runs):
            return runs, tag
    tags = sorted({tag for folder in folders for tag in _last_tags(folder)} - {"step", "seconds"})
    hint = f"; --metric may be {', '.join(tags)}" if tags else "; they have no records yet"
    raise ConfigError(f"no run has logged {tag}{did_you_mean(tag, tags) or hint}")


def _curve(folder: Path, tag: str) -> np.ndarray:
    """Steps, seconds and values."""
    rows, torn, quoted = [], 0, orjson.dumps(tag)
    for line in _lines(folder):
        if quoted not in line and line.endswith(b"}\n") and tag.isascii():
            continue  # parsing is nearly all of a report's time
        try:
            record = orjson.loads(line)
            rows.append((float(record["step"]), float(record["seconds"]), float(record[tag])))
        except KeyError:
            pass
        except (ValueError, TypeError):
            torn += bool(line.strip())
    if torn:
        lines = "a torn line, which is" if torn == 1 else f"{torn} torn lines, which are"
        warn(f"{folder / METRICS} has {lines} left out")
    return np.array(rows).reshape(-1, 3).T


def _last_tags(folder: Path) -> Iterator[str]:
    for line in list(_lines(folder))[-20:]:
        try:
            yield from dict(orjson.loads(line))
        except (ValueError, TypeError):
            continue


def _lines(folder: Path) -> Iterator[bytes]:
    try:
        with (folder / METRICS).open("rb", buffering=1 << 18) as lines:
            yield from lines
    except FileNotFoundError:
        return
    except OSError as error:
        warn(f"{folder / METRICS} cannot be read: {error.strerror}")
