# Two small published datasets. Every method has its defaults.
# cartpole_v1.1.0.h5 is d3rlpy's CartPole download. The door data is D4RL's, as Minari keeps it.
title: Published files
datasets:
  CartPole: {path: data/cartpole_v1.1.0.h5, env: "gymnasium:CartPole-v0"}
  door:
    path: minari:D4RL/door/human-v2
    env: gymnasium:gymnasium_robotics:AdroitHandDoor-v1
base: {eval_episodes: 30}
grid:
  algo: [bc, icq, iql]
seeds: 3
