# The authors' settings for D4RL locomotion. NOT RUN HERE: no figure in the docs comes from it.
# Differences: evaluation is in Gymnasium's -v4 tasks, not -v2, and IQL's critics follow its
# actor's cosine schedule. InAC's temperature was tuned for each dataset by its authors.
title: D4RL locomotion
base:
  {steps: 1000000, batch_size: 256, hidden: [256, 256], learning_rate: 3.0e-4, schedule: constant,
   optimiser: adam, weight_decay: 0, length_layer: false, layer_norm: false,
   eval_episodes: 100, checkpoint_every: 50000}
datasets:
  halfcheetah-medium: &halfcheetah
    path: d4rl:halfcheetah-medium-v2
    env: gymnasium:HalfCheetah-v4
    reference: {random: -280.178953, expert: 12135.0}
  halfcheetah-medium-replay: {<<: *halfcheetah, path: "d4rl:halfcheetah-medium-replay-v2"}
  hopper-medium: &hopper
    path: d4rl:hopper-medium-v2
    env: gymnasium:Hopper-v4
    reference: {random: -20.272305, expert: 3234.3}
  hopper-medium-replay: {<<: *hopper, path: "d4rl:hopper-medium-replay-v2"}
  walker2d-medium: &walker2d
    path: d4rl:walker2d-medium-v2
    env: gymnasium:Walker2d-v4
    reference: {random: 1.629008, expert: 4592.3}
  walker2d-medium-replay: {<<: *walker2d, path: "d4rl:walker2d-medium-replay-v2"}
variants:
  BC: {algo: bc}
  TD3+BC:
    <<: &critics
      {discount: 0.99, target_rate: 0.005, reward_scale: 1, centre_rewards: false,
       critic_layer_norm: false}
    algo: td3_bc
    alpha: 2.5
  IQL:
    {<<: *critics, algo: iql, expectile: 0.7, beta: 3, reward_scale: range, schedule: cosine,
     standardise: false}
  InAC:
    {<<: *critics, algo: inac, max_weight: 10000, standardise: false,
     grid: {temperature: [0.1, 0.33, 0.5]}}
exclude:
  - {temperature: [0.1, 0.33], data: [halfcheetah-medium-replay, hopper-medium-replay, walker2d-medium-replay]}
  - {temperature: [0.1, 0.5], data: [halfcheetah-medium, walker2d-medium]}
  - {temperature: [0.33, 0.5], data: hopper-medium}
seeds: 5
