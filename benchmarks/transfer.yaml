# Default ICQ against cloning, on tasks that its defaults were not chosen on.
# First run: python benchmarks/transfer_data.py runs/transfer_data
title: ICQ on other tasks
base: {env: spread, eval_episodes: 2000}
datasets:
  4 agents:
    {behaviour: medium, episodes: 4000, env_args: {N: 4}, reference: {random: -31.11, expert: -10.24}}
  6 agents:
    {behaviour: medium, episodes: 4000, env_args: {N: 6}, reference: {random: -39.27, expert: -13.99}}
  continuous:
    behaviour: medium
    episodes: 4000
    env_args: {continuous_actions: true}
    reference: {random: -25.21, expert: -6.46}
  speaker_listener:
    path: runs/transfer_data/speaker
    env: pettingzoo:mpe2.simple_speaker_listener_v4
    settings: {eval_episodes: 300}
  foraging:
    path: runs/transfer_data/forage
    env: gymnasium:lbforaging:Foraging-8x8-2p-2f-v3
    settings: {eval_episodes: 300}
variants:
  BC: {algo: bc}
  ICQ: {algo: icq}
seeds: 3
