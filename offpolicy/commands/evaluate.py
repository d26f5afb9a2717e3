"""play a run's policy without exploration, and print its return"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from offpolicy.commands import options, playing
from offpolicy.console import say
from offpolicy.errors import TrainingError
from offpolicy.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    options.add_overrides(parser)
    parser.add_argument("--episodes", type=options.count, default=0, metavar="N", help="how many")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--video",
        type=Path,
        metavar="FILE",
        help="film the first episode, or all of --episodes, into a .gif or .mp4 file",
    )


def run(arguments: argparse.Namespace) -> int:
    if video := arguments.video and options.output_file(arguments.video, ".gif", ".mp4"):
        require_extra("video")

    from collectors.evaluation import EvaluationPlan, evaluate
    from offpolicy.collection.failures import attribute_errors_to
    from offpolicy.collection.seeds import COMMAND_SEED, seed_for
    from offpolicy.monitoring.metrics import evaluation_values

    with playing.policy_in_env(arguments, arguments.episodes) as (config, policy, envs):
        # Other episodes than those that chose the best policy.
        seed = seed_for(config.seed, COMMAND_SEED)
        plan = EvaluationPlan(config.eval.episodes, config.eval.max_steps, seed)
        if video:
            _film(video, config, policy, replace(plan, episodes=arguments.episodes or 1))
        with attribute_errors_to("evaluation"):
            values = evaluation_values(evaluate(envs, policy, plan))
    result = {
        "mean_return": values["eval/mean_reward"],
        "std_return": values["eval/std_reward"],
        "mean_length": values["eval/mean_ep_length"],
        "episodes": plan.episodes,
    }
    line = (
        "return {mean_return:.5g} ± {std_return:.3g}, length {mean_length:.5g}, {episodes} episodes"
    )
    if "eval/success_rate" in values:
        result["success_rate"] = values["eval/success_rate"]
        line += ", success {success_rate:.0%}"
    print(json.dumps(result) if arguments.json else line.format(**result))
    return 0


def _film(path: Path, config: Any, policy: Any, plan: Any) -> None:
    from offpolicy.collection.env_setup import EnvSetup
    from offpolicy.evaluation import video
    from offpolicy.evaluation.render import RenderJob

    env_setup = EnvSetup.of(config).for_evaluation(config)
    try:
        video.write(
            path, RenderJob(env_setup, policy, plan, video.MAX_FPS[path.suffix.lower()]).frames()
        )
    except OSError as error:
        raise TrainingError(f"the video was not written: {error}") from error
    say(f"wrote {path}")
