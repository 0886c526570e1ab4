# Single-agent methods with their defaults, but 5,000 steps, on mixed data of each action type.
# First run: python benchmarks/pendulum_data.py runs/pendulum
title: Single-agent methods against cloning
base: {steps: 5000}
datasets:
  spread:
    env: spread
    behaviour: {random: 0.45, medium: 0.45, expert: 0.1}
    episodes: 4000
    reference: {random: -26.33, expert: -8.34}
    settings: {eval_episodes: 2000}
  pendulum:
    env: gymnasium:Pendulum-v1
    path: runs/pendulum
    reference: {random: -1244, expert: -156}
    settings: {eval_episodes: 64}
grid:
  algo: [bc, icq, abm, awac, awr, bail, bcq, bear, brac, coil, cql, edac, emaq, inac, iql, marwil,
         rebrac, sac_n, td3_bc]
exclude:
  - {algo: [edac, icq], data: spread}
seeds: 3
