# The work on which IQL's speed is compared: two critics, a value network and a policy.
algo: iql
batch_size: 256
hidden: [256, 256]
critic_layer_norm: false
discount: 0.99
learning_rate: 3.0e-4
target_rate: 0.005
optimiser: adam
weight_decay: 0
length_layer: false
layer_norm: false
reward_scale: auto
