# Default ICQ on spread's data with each reward r replaced by 300 r + 1000.
# First run: python benchmarks/transfer_data.py runs/transfer_data
title: ICQ on rescaled rewards
base: {algo: icq, env: spread, eval_episodes: 2000}
reference: {random: -26.33, expert: -8.34}
datasets:
  random: {path: runs/transfer_data/random_rescaled}
  medium: {path: runs/transfer_data/medium_rescaled}
  expert: {path: runs/transfer_data/expert_rescaled}
seeds: 1
