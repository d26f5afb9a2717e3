"""play a run's policy without exploration, and print its return"""

import argparse
import json

from offpolicy.commands import playing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    playing.add_run(parser)
    playing.add_overrides(parser)
    parser.add_argument("--episodes", type=playing.count, default=0, metavar="N", help="how many")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from collectors.evaluation import EvaluationPlan, evaluate
    from offpolicy.training.collection import COMMAND_SEED, blaming, seed_for
    from offpolicy.training.monitor import evaluation_values

    with playing.policy_in_env(arguments, arguments.episodes) as (config, policy, envs):
        # Other episodes than those that chose the best policy.
        seed = seed_for(config.seed, COMMAND_SEED)
        plan = EvaluationPlan(config.eval.episodes, config.eval.max_steps, seed)
        with blaming("evaluation"):
            values = evaluation_values(evaluate(envs, policy, plan, lambda: False))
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
