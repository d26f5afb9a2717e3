"""One live line on a terminal, plain lines elsewhere, and a last word of advice."""

import sys
import time
from collections import deque
from datetime import timedelta
from typing import Any

from offpolicy.console import say

LIVE_SECONDS = 0.25
PLAIN_SECONDS = 10.0


class ProgressBar:
    def __init__(self, total_steps: int) -> None:
        self._total = total_steps
        self._returns: dict[str, float] = {}
        self._samples: deque[tuple[float, int]] = deque(maxlen=40)
        self._printed = time.monotonic()
        self._live: Any = None
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True)
            self._live = Live(
                "", console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()

    def note(self, step: int, values: dict[str, float]) -> None:
        for label, tag in (("return", "rollout/ep_rew_mean"), ("eval", "eval/mean_reward")):
            if tag in values:
                self._returns[label] = values[tag]
        if self._live is None and "eval/mean_reward" in values:
            self._print(step)

    def advance(self, step: int) -> None:
        now = time.monotonic()
        if self._samples and now - self._samples[-1][0] < LIVE_SECONDS:
            return
        self._samples.append((now, step))
        if self._live is not None:
            from rich.text import Text

            done = 20 * min(step, self._total) // self._total
            line = Text("━" * done, "green", no_wrap=True, overflow="ellipsis")
            line.append("━" * (20 - done), "bright_black").append(f" {self._line(step)}", "default")
            self._live.update(line, refresh=True)
        elif now - self._printed >= PLAIN_SECONDS:
            self._print(step)

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()

    def _print(self, step: int) -> None:
        self._printed = time.monotonic()
        say(self._line(step))

    def _line(self, step: int) -> str:
        pieces = [f"step {step:,}/{self._total:,}"]
        if len(self._samples) > 1 and self._samples[-1][1] > self._samples[0][1]:
            (start, first), (end, last) = self._samples[0], self._samples[-1]
            speed = (last - first) / (end - start)
            left = timedelta(seconds=round(min(max(self._total - step, 0) / speed, 1e9)))
            pieces += [f"{left} left", f"{speed:,.0f} steps/s"]
        return "  ".join(
            pieces + [f"{label} {value:.5g}" for label, value in self._returns.items()]
        )


def advice(
    count: int, can_grow: bool, seconds: float, learner_waited: float, collectors_waited: float
) -> str:
    """Which side waited, and which setting would help. `can_grow` says that more envs may exist."""
    learner = min(learner_waited / seconds, 1.0)
    if count:
        collectors = min(collectors_waited / count / seconds, 1.0)
        shares = f"the learner waited {learner:.0%} of the time, the collectors {collectors:.0%}"
    else:
        collectors = 1 - learner
        shares = f"learning took {collectors:.0%} of the time, and collecting {learner:.0%}"
    if count and min(learner, collectors) > 0.25:
        return f"{shares}: raise collectors.max_lead, so that both can work at once"
    if learner <= collectors:
        return f"{shares}: for speed, lower train.updates_per_step, algo.batch_size or algo.hidden"
    if not can_grow:
        return f"{shares}: there is time to raise train.updates_per_step"
    return f"{shares}: for speed, raise collectors.count or env.num_envs"


def advice_without_pacing(seconds: float, learner_waited: float) -> str:
    """With `train.updates_per_step=auto` the learner waits only at its bound."""
    share = min(learner_waited / seconds, 1.0)
    waited = f"the learner waited {share:.0%} of the time"
    if share > 0.25:
        return f"{waited}: there is time to raise train.max_updates_per_step"
    return f"{waited}: for more updates, lower algo.batch_size or algo.hidden"
