# One setting of ICQ at a time, against its defaults.
title: ICQ ablation on spread
base: {algo: icq, env: spread, eval_every: 2000, eval_episodes: 2000}
reference: {random: -26.33, expert: -8.34}
datasets:
  medium: {behaviour: medium, episodes: 4000}
  mixed: {behaviour: {random: 0.45, medium: 0.45, expert: 0.1}, episodes: 4000}
variants:
  default: {}
  policy temperature: {grid: {temperature: [0.1, 0.2, 0.8, 1.6]}}
  target temperature: {grid: {target_temperature: [0.4, 6, 1000]}}
  returns: {grid: {trace: [0.5, 0.8]}}
  mixer: {grid: {mixer: [vdn, qmix, none]}}
  batch softmax: {normaliser: batch, target_temperature: 1000}
  logged target: {expected_target: false}
  no cap: {max_weight: null}
  no layer norm: {critic_layer_norm: false}
  no centring: {centre_rewards: false}
  sharing: {grid: {sharing: [shared, independent]}}
seeds: 3
