# Every algorithm for one agent with continuous actions, on data that is collected here.
title: One agent on continuous spread
base: {env: spread, env_args: {N: 1, continuous_actions: true}, eval_episodes: 1000}
datasets:
  mixed: {behaviour: {random: 0.8, expert: 0.2}, episodes: 2000}
grid:
  algo: [bc, icq, abm, awac, awr, bail, bcq, bear, brac, coil, cql, edac, emaq, inac, iql, marwil,
         rebrac, sac_n, td3_bc]
seeds: 3
