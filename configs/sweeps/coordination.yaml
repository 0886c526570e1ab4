# Games with two good conventions. The best returns are 1 on xor and 1.4 on bridge.
title: Coordination
base: {env: xor, eval_episodes: 8}
datasets:
  AB: {behaviour: ab}
  AB BA: {behaviour: ab_ba}
  AA AB BA: {behaviour: aa_ab_ba}
  all four: {behaviour: random}
  bridge: {behaviour: expert, env: bridge}
variants:
  ICQ: {algo: icq}
  ICQ short: {algo: icq, steps: 400}
  ICQ short alone: {algo: icq, steps: 400, coordinate: false}
  BC short: {algo: bc, steps: 400}
exclude:
  - {variant: ICQ, data: bridge, seed: [1, 2, 3, 4]}
seeds: 5
