"""Gathers what collectors and the learner report into records, by TensorBoard tag."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Any

from collectors.collector import EPISODE_WINDOW, Report
from collectors.envs.episodes import Episode, as_episodes
from collectors.evaluation import Played
from offpolicy.console import warn

NOT_FINITE = "rollout/not_finite_endings"
HELPED = "eval/intervention_share"
CLIPPED, MAX_CLIPPED_SHARE = "train/clipped_share", 0.05


class MetricsTracker:
    def __init__(self) -> None:
        self.episodes = 0
        self.learner_waited = 0.0
        self.collectors_waited = 0.0
        self._recent: deque[Episode] = deque(maxlen=EPISODE_WINDOW)
        self._since_record = Report()
        self._not_finite = 0
        self._warned_of_clipping = False

    def note_report(self, report: Report) -> None:
        self.episodes += report.episodes
        self.collectors_waited += report.waited
        if report.episodes:
            self._recent.extend(as_episodes(report.latest))
        if report.not_finite and not self._not_finite:
            warn(
                "an env terminated with values that are not finite. Its last finite observation is "
                f"stored instead, and such a reward as 0. {NOT_FINITE} counts these episodes"
            )
        for message in report.warnings:
            warn(message)
        self._not_finite += report.not_finite
        for tag, (total, count) in report.means.items():
            self._since_record.add_to_mean(tag, total, count)

    def note_sum(self, tag: str, total: float, count: int) -> None:
        self._since_record.add_to_mean(tag, total, count)

    def take(self) -> dict[str, float]:
        """The means since the last call, and those over the latest episodes."""
        means, self._since_record = self._since_record.means, Report()
        values = {tag: total / count for tag, (total, count) in means.items()}
        if values.get(CLIPPED, 0) > MAX_CLIPPED_SHARE and not self._warned_of_clipping:
            self._warned_of_clipping = True
            warn(
                f"{values[CLIPPED]:.0%} of the critics' targets are clipped ({CLIPPED}), so the "
                "largest values cannot be told apart. If that lasts, start again with a higher "
                "algo.value_limit, and with algo.normalize_rewards=true"
            )
        if self._not_finite:
            values[NOT_FINITE] = self._not_finite
        if self._recent:
            values["rollout/ep_rew_mean"] = fmean(one.total_reward for one in self._recent)
            values["rollout/ep_len_mean"] = fmean(one.length for one in self._recent)
        return values | _success_rate("rollout", self._recent)

    def state_dict(self) -> dict[str, Any]:
        recent = [tuple(episode) for episode in self._recent]
        return {"monitor": {"episodes": self.episodes, "recent": recent}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes = state["monitor"]["episodes"]
        self._recent.extend(Episode(*episode) for episode in state["monitor"]["recent"])


def evaluation_values(played: Played) -> dict[str, float]:
    """An episode in which a person acted is not the policy's, and counts for no score."""
    episodes, values = played.episodes, {}
    for tag, (total, count) in played.report.means.items():
        if (name := tag.partition("/")[2]) != "clipped_corrections":
            values[f"eval/{name}"] = total / count
    if HELPED in values:  # of the episodes, not of the steps
        values[HELPED] = fmean(one.helped for one in episodes)
    if returns := [one.total_reward for one in episodes if not one.helped]:
        values["eval/mean_reward"], values["eval/std_reward"] = fmean(returns), pstdev(returns)
        values["eval/mean_ep_length"] = fmean(one.length for one in episodes if not one.helped)
    return values | _success_rate("eval", episodes)


def _success_rate(section: str, episodes: Sequence[Episode]) -> dict[str, float]:
    told = [one.success for one in episodes if one.success is not None and not one.helped]
    return {f"{section}/success_rate": fmean(told)} if told else {}
