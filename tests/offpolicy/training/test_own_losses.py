"""A subclass's own modules, and its own rows."""

import pytest
import torch
from torch import nn

from offpolicy import SAC, ConfigError
from tests.helpers import checkpoint, records, resume, small_run

PREDICTING = "algo.name=examples.predicting_sac:PredictingSAC"


class TwoHeads(SAC):
    def __init__(self, spaces, settings, device):
        super().__init__(spaces, settings, device)
        self.for_critics, self.for_actor = (
            nn.Parameter(torch.zeros(())),
            nn.Parameter(torch.zeros(())),
        )

    def compute_critic_loss(self, *given):
        loss, metrics = super().compute_critic_loss(*given)
        return loss + self.for_critics, metrics

    def compute_actor_loss(self, *given):
        loss, metrics = super().compute_actor_loss(*given)
        return loss - self.for_actor, metrics


class Doubling(SAC):
    def augment(self, batch):
        doubled = {name: torch.cat([column, column]) for name, column in batch.items()}
        return doubled | {"rewards": torch.cat([batch["rewards"], batch["rewards"] + 1000])}

    def compute_target(self, batch, state, next_state):
        return batch["rewards"]


class Lopsided(SAC):
    def augment(self, batch):
        return batch | {"obs": batch["obs"].repeat(2, 1)}


def test_each_added_parameter_is_trained_by_the_loss_that_reaches_it():
    rates = ("algo.lr=0.01", "algo.actor_lr=0.001", "algo.policy_delay=2")
    small_run(f"algo.name={__name__}:TwoHeads", *rates)
    state = checkpoint()["learner"]
    # Adam moves a parameter whose gradient is constant by one step size each time.
    assert float(state["for_critics"]) == pytest.approx(-50 * 0.01, rel=1e-3)
    assert float(state["for_actor"]) == pytest.approx(25 * 0.001, rel=1e-3)


@pytest.mark.slow
def test_the_prediction_example_learns_to_predict_and_resumes_with_its_optimiser():
    small_run(PREDICTING, "algo.lr=0.01", "train.total_steps=200", "log.every=10")
    errors = [one["train/prediction_error"] for one in records() if "train/prediction_error" in one]
    assert errors[-1] < errors[0] / 3
    resume("train.total_steps=210")
    assert records()[-1]["train/prediction_error"] < errors[0] / 3


def test_added_rows_are_learnt_from_and_priorities_stay_those_of_the_drawn_rows():
    small_run(f"algo.name={__name__}:Doubling", "replay.sampler=prioritized")
    assert records()[-1]["train/critic_loss"] > 1000**2 / 4


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(ConfigError, match="add as many to each column"):
        small_run(f"algo.name={__name__}:Lopsided")
