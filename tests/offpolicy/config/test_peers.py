import re
import shlex
from pathlib import Path

import pytest

from offpolicy import ConfigError
from offpolicy.config import peers
from offpolicy.config.loading import load
from tests.helpers import ROOT

# The arguments of SAC, TD3 and their policies in Stable-Baselines3 2.9 and SBX 0.28, the keys of RL
# Zoo's files for them, and the flags of CleanRL's two scripts.
PEER_NAMES = """
    action_noise activation_fn actor_class alpha autotune batch_size buffer_size callback
    capture_video clip_mean cuda dropout_rate ent_coef env env_id env_wrapper exp_name
    exploration_noise features_dim features_extractor_class features_extractor_kwargs full_std gamma
    goal_selection_strategy gradient_steps hf_entity layer_norm learning_rate learning_starts
    log_interval log_std_init lr_schedule max_episode_length model_class n_critics n_envs
    n_sampled_goal n_steps n_timesteps net_arch noise_clip noise_std noise_type normalize
    normalize_images num_envs online_sampling optimize_memory_usage optimizer_class optimizer_kwargs
    param_resets policy policy_delay policy_frequency policy_kwargs policy_lr policy_noise
    progress_bar q_lr qf_learning_rate replay_buffer_class replay_buffer_kwargs reset_num_timesteps
    save_model sde_sample_freq share_features_extractor stats_window_size target_entropy
    target_network_frequency target_noise_clip target_policy_noise target_update_interval tau
    tb_log_name tensorboard_log top_quantiles_to_drop_per_net torch_deterministic total_timesteps
    track train_freq upload_model use_expln use_sde use_sde_at_warmup vector_critic_class verbose
    wandb_entity wandb_project_name
"""


def advice(word):
    with pytest.raises(ConfigError) as caught:
        load([word])
    return str(caught.value)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("net_arch=[400,300]", "type algo.hidden='[400,300]'"),
        (
            "net_arch={pi: [64], qf: [400, 300]}",
            "algo.hidden='[400,300]', and type algo.actor_hidden='[64]'",
        ),
        (
            "policy_kwargs={log_std_init: -3, net_arch: [400, 300]}",
            "net_arch, type algo.hidden='[400,300]'",
        ),
        ("use_sde=false", "leave it out"),
        ("use_sde=True", "not supported"),
        ("n_critics=5", "type algo.critics=5"),
        ("target_update_interval=2", "type algo.target_period=2"),
        ("stats_window_size=100", "leave it out"),
        ("stats_window_size=10", "not supported"),
        ("learning_rate=lin_7.3e-4", "type algo.lr=7.3e-4 algo.lr_schedule=linear"),
        ("noise_std=lin_0.3", "not supported; for a constant"),
        ("learning_rate=7.3e-4", "type algo.lr=0.00073"),
        ("buffer_size=-1", "this value is not supported"),
        ("ent_coef=auto_0.1", "type algo.initial_alpha=0.1"),
        ("ent_coef=0.2", "type algo.alpha=0.2"),
        ("cuda=false", "device=cpu"),
        ("capture_video=false", "type eval.video=false"),
        ("normalize=true", "algo.normalize_obs=true algo.normalize_rewards=true"),
        ("discount=0.98", "type algo.gamma=0.98"),
        ("num_eval_episodes=5", "type eval.episodes=5"),
        ("normalize_images=true", "type algo.normalize_images=true"),
        ("gradient_steps=-1", "train.updates_per_step=1"),
    ],
)
def test_the_advice_has_the_users_value_or_says_not_supported(word, expected):
    assert expected in advice(word)


def test_no_peers_name_gets_a_guess_by_spelling():
    answers = [advice(f"{name}=3") for name in PEER_NAMES.split()]
    assert [one for one in answers if "; here, " not in one] == []
    assert "did you mean" in advice("n_critcs=3") + advice("algo.gama=3")


def test_a_word_that_only_resembles_a_key_gets_no_guess():
    assert "did you mean" not in advice("amount=3") + advice("num_train_episodes=3")


def test_the_advice_works_in_a_shell():
    wrappers = [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 20}}]
    words = shlex.split(advice({"env_wrapper": wrappers}).partition("type ")[2])
    assert load(words).env.wrappers == wrappers


def test_a_whole_file_of_rl_zoo_is_recognised():
    Path("sac.yml").write_text(
        "A-v1: &a\n  n_timesteps: !!float 3e4\nB-v1:\n  <<: *a\n  gamma: 0.9"
    )
    assert re.search(r"(?s)RL Zoo.*A-v1.*sac.yml:2.*train.total_steps=30000$", advice("sac.yml"))


def test_the_docs_have_the_table_of_the_hints():
    assert peers.table() in (ROOT / "docs" / "switching.md").read_text()
