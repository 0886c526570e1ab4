"""Writes medium and medium-replay Hopper data, for one agent and for MaMuJoCo's three."""

import argparse
from pathlib import Path

import numpy as np
from gymnasium_robotics import mamujoco_v1

import marl_offline as mo

HOPPER = "gymnasium:Hopper-v5"
TEAM = "pettingzoo:gymnasium_robotics.mamujoco_v1"
JOINTS = {"scenario": "Hopper", "agent_conf": "3x1"}
TIERS = {"medium": {"episodes": 400}, "medium-replay": {}}
SAC = {
    "algo": "sac_n",
    "steps": 200_000,
    "env_steps_per_update": 2,
    "opening_steps": 5000,
    "learning_rate": 1e-3,
    "schedule": "constant",
    "target_rate": 0.005,
    "discount": 0.99,
    "threads": 1,
    "env_workers": 1,
    "eval_episodes": 20,
}


def by_joint(data, joints=JOINTS):
    """The same episodes, with agents for the joints and the whole observation as the state."""
    template = mo.collect(TEAM, episodes=1, env_args=joints)
    robot, state = mamujoco_v1.parallel_env(**joints), np.asarray(data.observations[:, 0])
    observations = np.zeros((data.rows, *template.observations.shape[1:]), np.float32)
    for agent, columns in enumerate(robot.observation_factorization.values()):
        observations[:, agent, : len(columns)] = state[:, columns]
    motors = [[joint.act_ids for joint in own] for own in robot.agent_action_partitions]
    shared = ("rewards", "terminals", "present")
    return data.changed(
        team=template.team,
        observations=observations,
        actions=np.asarray(data.actions[:, 0])[:, motors],
        state=state,
        origin={key: template.origin[key] for key in ("env", "env_args", "env_version")},
        **{name: getattr(data, name).repeat(len(motors), 1) for name in shared},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    mo.train_online(env=HOPPER, out=out / "sac", **SAC)
    for tier, size in TIERS.items():
        # This short run's best snapshot is about as good as D4RL's medium policy.
        data = mo.collect(HOPPER, out / "sac", out / tier, tier=tier, medium_level=1, **size)
        by_joint(data).save(out / f"{tier}-3x1")
        print(
            f"{tier}: {data.episodes} episodes, {data.steps} steps, return {data.mean_return:.0f}"
        )
