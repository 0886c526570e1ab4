# ICQ without each adjustment to long episodes, and OMIGA with its authors' temperature.
# First run: python benchmarks/hopper_data.py runs/hopper_data
title: Hopper, away from the defaults
base: {eval_episodes: 30}
reference: {random: -20.272305, expert: 3234.3}  # D4RL's
datasets:
  medium-replay: {path: runs/hopper_data/medium-replay, env: "gymnasium:Hopper-v5"}
  3x1 medium: &team
    path: runs/hopper_data/medium-3x1
    env: pettingzoo:gymnasium_robotics.mamujoco_v1
    env_args: {scenario: Hopper, agent_conf: 3x1}
  3x1 medium-replay: {<<: *team, path: runs/hopper_data/medium-replay-3x1}
variants:
  slow targets: {algo: icq, data: medium-replay, target_rate: 0.02, discount: 0.995}
  large values: {algo: icq, data: medium-replay, reward_scale: auto}
  warm OMIGA: {algo: omiga, temperature: 10, reward_scale: 1}
exclude:
  - {variant: warm OMIGA, data: medium-replay}
seeds: 3
