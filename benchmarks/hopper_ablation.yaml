# ICQ without each of its two adjustments to long episodes. hopper.yaml has the defaults.
# First run: python benchmarks/hopper_data.py runs/hopper_data
title: ICQ ablation on Hopper
base: {algo: icq, data: runs/hopper_data/medium-replay, env: "gymnasium:Hopper-v5", eval_episodes: 30}
reference: {random: -20.272305, expert: 3234.3}  # D4RL's
variants:
  slow targets: {target_rate: 0.02, discount: 0.995}
  large values: {reward_scale: auto}
seeds: 3
