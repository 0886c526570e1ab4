# Hopper as one agent and as a team of three joints. Every method has its defaults.
# First run: python benchmarks/hopper_data.py runs/hopper_data
title: Hopper
base: {eval_episodes: 30}
reference: {random: -20.272305, expert: 3234.3}  # D4RL's
datasets:
  medium: {path: runs/hopper_data/medium, env: "gymnasium:Hopper-v5"}
  medium-replay: {path: runs/hopper_data/medium-replay, env: "gymnasium:Hopper-v5"}
  3x1 medium: &team
    path: runs/hopper_data/medium-3x1
    env: pettingzoo:gymnasium_robotics.mamujoco_v1
    env_args: {scenario: Hopper, agent_conf: 3x1}
  3x1 medium-replay: {<<: *team, path: runs/hopper_data/medium-replay-3x1}
grid:
  algo: [bc, icq, td3_bc, iql, inac, omiga]
exclude:
  - {algo: omiga, data: [medium, medium-replay]}
  - {algo: [iql, inac], data: [3x1 medium, 3x1 medium-replay]}
seeds: 3
