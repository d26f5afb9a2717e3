"""Tunes SAC on Pendulum with Optuna, which stops bad trials early through `on_metrics`.

pip install optuna
python examples/tune_with_optuna.py [TRIALS] [key=value ...]
"""

import sys

import optuna

from offpolicy import train


def objective(trial, overrides):
    def keep_going(record):
        if "eval/mean_reward" not in record:
            return True
        trial.report(record["eval/mean_reward"], record["step"])
        return not trial.should_prune()

    algo = {
        "lr": trial.suggest_float("lr", 1e-4, 1e-2, log=True),
        "tau": trial.suggest_float("tau", 0.002, 0.1, log=True),
    }
    settings = {"algo": algo, "train": {"total_steps": 6000}, "eval": {"every": 2000}}
    summary = train("pendulum", settings, *overrides, on_metrics=keep_going)
    if summary.reason in ("SIGINT", "SIGTERM"):
        trial.study.stop()
    if summary.status != "finished":
        raise optuna.TrialPruned
    trial.set_user_attr("run_dir", str(summary.run_dir))
    return summary.eval_return


def tune(trials=20, *overrides):
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(lambda trial: objective(trial, overrides), n_trials=int(trials))
    return study


if __name__ == "__main__":
    best = tune(*sys.argv[1:]).best_trial
    print(f"return {best.value:.0f} with {best.params}, in {best.user_attrs['run_dir']}")
