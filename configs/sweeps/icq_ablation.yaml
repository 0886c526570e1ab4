# Each of ICQ's departures from its paper, switched off one at a time, on the suite's quick subset.
# First run: python benchmarks/suite_data.py runs/suite_data
title: ICQ ablation
base: {algo: icq}
datasets:
  cramped_room:
    path: runs/suite_data/cramped_room
    env: kitchen
    env_args: {layout: cramped_room}
    reference: {random: 0.9, expert: 206}
    settings: {eval_episodes: 100}
  cn2 medium:
    path: runs/suite_data/cn2-medium
    env: navigation
    reference: {random: 0, expert: 1}
    settings: {eval_episodes: 1000}
  hopper medium:
    path: runs/suite_data/hopper-medium
    env: gymnasium:Hopper-v4
    reference: {random: -20.272305, expert: 3234.3}
    settings: {eval_episodes: 50}
  halfcheetah 2x3 medium:
    path: runs/suite_data/halfcheetah-medium-2x3
    env: pettingzoo:gymnasium_robotics.mamujoco_v1
    env_args: {scenario: HalfCheetah, agent_conf: 2x3}
    reference: {random: -280.178953, expert: 12135.0}
    settings: {eval_episodes: 10}
  inventory:
    group: Operations
    env: inventory
    behaviour: logger
    episodes: 200
    reference: {random: 1029, expert: 1341}
    settings: {eval_episodes: 300}
  spread mixed:
    env: spread
    behaviour: {random: 0.45, medium: 0.45, expert: 0.1}
    episodes: 4000
    reference: {random: -26.33, expert: -8.34}
    settings: {eval_episodes: 2000}
variants:
  default: {}
  Adam: {optimiser: adam}
  no weight decay: {weight_decay: 0}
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
exclude:  # where the variant changes nothing
  - {variant: logged policy, data: [hopper medium, halfcheetah 2x3 medium]}
  - {variant: [no coordination, no centring], data: hopper medium}
seeds: 3
