# Win rates on SMAClite's 2s3z. The commands in docs/smaclite.md make the tiers first.
title: SMAClite 2s3z
base:
  env: smaclite:2s3z
  env_args: {use_cpp_rvo2: true}
  eval_episodes: 100
datasets:
  medium: {path: runs/smaclite_data/medium}
  expert: {path: runs/smaclite_data/expert}
grid:
  algo: [bc, icq, mb_icq, qmix_cql, omiga]
seeds: 3
