# Checks an installation from collection to report. The runs are too short to rank the methods.
title: Smoke test on spread
base:
  env: spread
  steps: 300
  hidden: [32, 32]
  eval_every: 100
  eval_episodes: 64
reference: {random: -26.33, expert: -8.34}
datasets:
  medium: {behaviour: medium, episodes: 200}
  mixed:
    behaviour: {random: 0.45, medium: 0.45, expert: 0.1}
    episodes: 200
variants:
  BC: {algo: bc}
  ICQ:
    algo: icq
    grid:
      sharing: [shared, independent]
seeds: 3
