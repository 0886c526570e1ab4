# Default ICQ against the multi-agent baselines, on four qualities of data.
title: Teams on spread
base: {env: spread, eval_episodes: 2000}
reference: {random: -26.33, expert: -8.34}
datasets:
  random: {behaviour: random, episodes: 4000}
  medium: {behaviour: medium, episodes: 4000}
  mixed: {behaviour: {random: 0.45, medium: 0.45, expert: 0.1}, episodes: 4000}
  expert: {behaviour: expert, episodes: 4000}
variants:
  BC: {algo: bc}
  ICQ: {algo: icq}
  QMIX+BCQ: {algo: qmix_bcq}
  OMIGA: {algo: omiga}
  QMIX+CQL: {algo: qmix_cql}
  CFCQL: {algo: cfcql}
  IQ+CQL: {algo: cql}
  IDDPG+BC: {algo: td3_bc, critic: state, alpha: 2.5, noise_clip: 0, actor_every: 1, target_every: 1, target_rate: 0.02}
  MADDPG+CQL: {algo: maddpg_cql}
  OMAR: {algo: omar}
seeds: 3
