# The work on which ICQ's speed is compared, at both the 3m and the 8m size: a recurrent policy,
# critic and target, a QMIX mixer, batch softmax, one-step targets and one Adam step.
algo: icq
batch_size: 32
window: 20
burn_in: 0
hidden: [64]
recurrent: true
critic_layer_norm: false
mixer: qmix
mixer_hidden: 64
mixer_width: 32
normaliser: batch
trace: 0
temperature: 0.1
target_temperature: 1000
discount: 0.99
learning_rate: 3.0e-4
schedule: constant
target_rate: 1
target_every: 200
optimiser: adam
relative_temperature: false
early_focus: 0
length_layer: false
weight_decay: 0
