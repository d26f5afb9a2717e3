"""play a run's policy without exploration, and print its return"""

import argparse
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from collectors.support.display import has_display
from offpolicy.commands import options, playing
from offpolicy.console import say, show, warn
from offpolicy.errors import ConfigError, TrainingError
from offpolicy.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    options.add_overrides(parser)
    parser.add_argument("--episodes", type=options.count, default=0, metavar="N", help="how many")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--render", action="store_true", help="show the episodes in a window")
    parser.add_argument(
        "--video",
        type=Path,
        metavar="FILE",
        help="film the first episode, or all of --episodes, into a .gif or .mp4 file",
    )


def run(arguments: argparse.Namespace) -> int:
    if video := arguments.video and options.output_file(arguments.video, ".gif", ".mp4"):
        require_extra("video")
    if arguments.render and not (has_display() or "SDL_VIDEODRIVER" in os.environ):
        raise ConfigError("--render needs a display, and there is none; use --video FILE")

    from collectors.evaluation import EvaluationPlan, evaluate
    from offpolicy.collection.env_setup import EnvSetup
    from offpolicy.collection.failures import attribute_errors_to
    from offpolicy.collection.seeds import COMMAND_SEED, seed_for
    from offpolicy.evaluation.evaluator import cut_warning
    from offpolicy.monitoring.metrics import HELPED, evaluation_values

    config, policy, content, progress = playing.stored_policy(arguments)
    config.eval.episodes = arguments.episodes or config.eval.episodes or 10
    # Other episodes than those that chose the best policy.
    seed = seed_for(config.seed, COMMAND_SEED)
    env_setup = EnvSetup.of(config)
    plan = EvaluationPlan(env_setup.evaluation_episodes, config.eval.max_steps, seed, progress)
    filmed = video and env_setup.for_rendering("rgb_array")
    played = env_setup.for_rendering("human") if arguments.render else env_setup.for_evaluation()
    with playing.opened_envs(played, content) as envs:
        if arguments.render and envs.find_attribute("render_mode") != "human":
            raise ConfigError(
                "--render needs an env that takes render_mode='human'; this one does not"
            )
        with attribute_errors_to("evaluation"):
            result = evaluate(envs, policy, plan)
    if video:  # once those envs are closed, since a simulator may allow only one
        _film(video, filmed, policy, replace(plan, episodes=arguments.episodes or 1))
    if message := cut_warning(result.episodes):
        warn(message)
    values = evaluation_values(result)
    if "eval/mean_reward" not in values:
        raise TrainingError("a person acted in every episode, so the policy has no score")
    scores = {
        "mean_return": values["eval/mean_reward"],
        "std_return": values["eval/std_reward"],
        "mean_length": values["eval/mean_ep_length"],
        "episodes": len(result.episodes),
    }
    line = (
        "return {mean_return:.5g} ± {std_return:.3g}, length {mean_length:.5g}, {episodes} episodes"
    )
    if "eval/success_rate" in values:
        scores["success_rate"] = values["eval/success_rate"]
        line += ", success {success_rate:.0%}"
    if HELPED in values:
        scores["intervention_share"] = values[HELPED]
        line += ", of which {intervention_share:.0%} were helped and do not count"
    show(json.dumps(scores) if arguments.json else line.format(**scores))
    return 0


def _film(path: Path, env_setup: Any, policy: Any, plan: Any) -> None:
    from offpolicy.evaluation import video
    from offpolicy.evaluation.render import RenderJob

    try:
        video.write(
            path, RenderJob(env_setup, policy, plan, video.MAX_FPS[path.suffix.lower()]).frames()
        )
    except OSError as error:
        raise TrainingError(f"the video was not written: {error}") from error
    say(f"wrote {path}")
