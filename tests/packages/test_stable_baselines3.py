"""The libraries draw other random numbers, so agents that are compared draw theirs with NumPy."""

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.envs import FakeImageEnv, SimpleMultiObsEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import HParam, Image
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from packages.oracle import assert_agrees, normal, seeded

ON_POLICY = {"n_steps": 32}
OFF_POLICY = {"learning_starts": 40, "batch_size": 16, "buffer_size": 100}
PPO = ON_POLICY | {"batch_size": 16, "n_epochs": 2}
AGENTS = {
    "ppo": ("PPO", "MlpPolicy", "CartPole-v1", PPO),
    "ppo_continuous": ("PPO", "MlpPolicy", "Pendulum-v1", PPO | {"clip_range_vf": 0.2}),
    "ppo_sde": ("PPO", "MlpPolicy", "Pendulum-v1", PPO | {"use_sde": True}),
    "ppo_dict": ("PPO", "MultiInputPolicy", "grid", PPO),
    "a2c": ("A2C", "MlpPolicy", "CartPole-v1", ON_POLICY),
    "a2c_table": (
        "A2C",
        "MlpPolicy",
        "FrozenLake-v1",
        ON_POLICY | {"policy_kwargs": {"optimizer_class": RMSpropTFLike}},
    ),
    "dqn": ("DQN", "MlpPolicy", "CartPole-v1", OFF_POLICY | {"target_update_interval": 8}),
    "dqn_images": ("DQN", "CnnPolicy", "images", OFF_POLICY),
    "sac": ("SAC", "MlpPolicy", "Pendulum-v1", OFF_POLICY),
    "td3": ("TD3", "MlpPolicy", "Pendulum-v1", OFF_POLICY | {"target_policy_noise": 0.0}),
}


def environment(name):
    if name == "images":
        made = FakeImageEnv(screen_height=40, screen_width=40, n_channels=1)
        made.observation_space.seed(0)
        return made
    np.random.seed(0)
    return SimpleMultiObsEnv(random_start=False) if name == "grid" else gymnasium.make(name)


def draw_with_numpy(patch):
    seeds = iter(range(10**6))

    def from_normal(self, shape=()):
        return self.loc + self.scale * normal(*shape, *self.loc.shape, seed=next(seeds))

    def from_categorical(self):
        noise = np.random.default_rng(next(seeds)).gumbel(size=self.logits.shape)
        return (self.logits + torch.from_numpy(noise)).argmax(-1)

    patch.setattr(torch.distributions.Normal, "rsample", from_normal)
    patch.setattr(torch.distributions.Categorical, "sample", from_categorical)


def learn_save_and_load(name):
    kind, policy, task, options = AGENTS[name]
    with pytest.MonkeyPatch.context() as patch:
        draw_with_numpy(patch)
        agent = getattr(stable_baselines3, kind)(policy, environment(task), seed=0, **options)
        for parameter in seeded(agent.policy).parameters():
            parameter.data /= 2  # SAC takes the logarithm of 1 - tanh², which must not saturate
        agent.learn(64).save(torch.Tensor.__module__)
        loaded = type(agent).load(torch.Tensor.__module__)
    action, _ = loaded.predict(agent._last_obs, deterministic=True)
    losses = {key: float(x) for key, x in agent.logger.name_to_value.items() if "loss" in key}
    return loaded.policy.state_dict(), action, losses


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.quick] * (name in ("ppo", "dqn"))) for name in AGENTS],
)
def test_agents_learn_as_on_pytorch(name):
    assert_agrees(learn_save_and_load, name)


def test_ppo_learns_to_balance_with_steppes_random_numbers():
    agent = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", n_steps=1024, seed=0).learn(6144)
    assert evaluate_policy(agent, agent.get_env(), 3)[0] > 100  # random actions get about 22


@pytest.mark.quick
def test_logs_reach_tensorboard():
    agent = stable_baselines3.A2C("MlpPolicy", "CartPole-v1", seed=0, tensorboard_log="logs")
    log = agent.learn(20, log_interval=1).logger
    others = "stdout", "log", "json", "csv"
    log.record("settings", HParam({"rate": 0.1}, {"train/value_loss": 0.0}), others)
    log.record("picture", Image(torch.ones(3, 4, 4), "CHW"), others)
    log.record("weights", agent.policy.action_net.weight, others)
    log.dump()
    log.close()
    events = EventAccumulator("logs/A2C_1").Reload()
    assert [event.step for event in events.Scalars("time/fps")] == [5, 10, 15, 20]
    assert events.Histograms("weights")[0].histogram_value.num == 128
    assert events.Images("picture")[0].width == 4
    assert len(events.PluginTagToContent("hparams")) == 3
