# Every algorithm with its defaults, but half the default steps, on mixed data of each action type.
# First run: python benchmarks/pendulum_data.py runs/pendulum
title: Every algorithm against cloning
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
  - {algo: edac, data: spread}
seeds: 3
