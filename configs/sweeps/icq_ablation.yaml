# Each of ICQ's departures from its paper, switched off one at a time.
title: ICQ ablation on spread
base: {algo: icq, env: spread, eval_episodes: 2000}
reference: {random: -26.33, expert: -8.34}
datasets:
  mixed: {behaviour: {random: 0.45, medium: 0.45, expert: 0.1}, episodes: 4000}
  expert: {behaviour: expert, episodes: 4000}
variants:
  default: {}
  Adam: {optimiser: adam}
  no weight decay: {weight_decay: 0}
  no length layer: {length_layer: false}
  no early focus: {early_focus: 0}
  one critic: {cross_check: false, temperature: 0.3, target_temperature: 2}
  fixed temperature: {relative_temperature: false, temperature: 0.3, target_temperature: 2}
  logged policy: {expected_policy: false}
  logged target: {expected_target: false}
  no coordination: {coordinate: false}
  no cap: {max_weight: null}
  no layer norm: {critic_layer_norm: false}
  no centring: {centre_rewards: false}
  batch softmax: {normaliser: batch, target_temperature: 1000}
  λ-returns: {trace: 0.75}
exclude:  # each on the data that it is meant for; remove this to run all on both
  - {data: mixed, variant: [no weight decay, no length layer, fixed temperature]}
  - data: expert
    variant: [Adam, logged policy, logged target, no coordination, no layer norm, no centring,
              batch softmax, λ-returns, no cap]
seeds: 3
